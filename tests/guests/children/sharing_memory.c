// Children that have their parent's memory, but their own ids, descriptors and signals, run beside it.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static _Alignas(16) char stacks[2][1 << 16];
static atomic_int word, seen_id, alive;
static int there[2], back[2];

static int start(int (*run)(void *), int flags, int stack) {
    word = 0;
    return clone(run, stacks[stack] + sizeof stacks[0], CLONE_VM | SIGCHLD | flags, NULL, NULL, NULL, &alive);
}

static void finish(const char *name, int child) {
    int status = -1;
    waitpid(child, &status, 0);
    printf("%s: status %x\n", name, status);
    fflush(stdout);
}

static void note(int signal) { seen_id = getpid(); }

static int spin(void *unused) {
    for (int turn = 1; turn < 20; turn += 2) {
        while (word != turn) {}
        word++;
    }
    seen_id = getpid();
    return 3;
}

static int echo(void *unused) {
    close(there[1]);
    for (char byte; read(there[0], &byte, 1) == 1;) write(back[1], &byte, 1);
    return 4;
}

static int await_word(void *unused) {
    while (!word) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
    return 5;
}

static int await_signal(void *unused) {
    signal(SIGUSR1, note);
    for (word = 1; !seen_id;) usleep(1000);
    return 6;
}

static int open_file(void *unused) { return word = open("/dev/null", O_RDONLY), 0; }
static int replace(void *unused) { return execl("/bin/sh", "sh", "-c", "echo replaced; exit 7", NULL); }
static int crash(void *unused) { return kill(getpid(), SIGTERM); }

int main(void) {
    int child = start(spin, 0, 0);
    for (int turn = 0; turn < 20; turn += 2) {
        while (word != turn) {}
        word++;
    }
    finish("spin", child);
    printf("own id: %d\n", seen_id == child);

    pipe(there), pipe(back);
    int sleeper = start(await_word, 0, 1);
    child = start(echo, 0, 0);
    for (char byte = 'a', answer; byte < 'f'; byte++) write(there[1], &byte, 1), read(back[0], &answer, 1), putchar(answer);
    kill(sleeper, SIGKILL);
    finish("killed", sleeper);
    close(there[1]);
    finish("echo", child);

    alive = 1;
    child = start(await_word, CLONE_CHILD_CLEARTID, 0);
    usleep(5000);
    word = 1;
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
    while (alive) syscall(SYS_futex, &alive, FUTEX_WAIT, 1, NULL);
    finish("futex", child);

    for (int flags = 0; flags <= CLONE_SIGHAND; flags += CLONE_SIGHAND) {
        seen_id = 0;
        child = start(await_signal, flags, 0);
        while (!word) sched_yield();
        kill(child, SIGUSR1);
        finish("signal", child);
        printf("in the child: %d, handler shared: %d\n", seen_id == child, signal(SIGUSR1, SIG_DFL) == note);
    }
    for (int flags = 0; flags <= CLONE_FILES; flags += CLONE_FILES) {
        finish("open", start(open_file, flags, 0));
        printf("descriptor shared: %d\n", fcntl(word, F_GETFD) == 0);
    }
    finish("exec", start(replace, 0, 0));
    finish("fatal signal", start(crash, 0, 0));
}
