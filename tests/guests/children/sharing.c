// A vfork child has its parent's memory but its own descriptors and signals, also among threads.
#include "../linux.h"
#include <spawn.h>

static volatile int stored, handled;

static void count(int signal, siginfo_t *info, void *context) { handled++; }
static void *idle(void *ends) { return (void *)read(*(int *)ends, (char[1]){0}, 1); }

static void children(void) {
    pid_t child = vfork();
    if (!child) {
        stored++;
        close(1);
        signal(SIGUSR1, SIG_DFL);
        kill(getpid(), SIGUSR1);
        _exit(1);
    }
    SHOW(status_of(child));
    kill(getpid(), SIGUSR1);
    SHOW(stored * 10 + handled);

    if (!(child = vfork())) kill(getpid(), SIGKILL);
    SHOW(status_of(child));
    if (!(child = fork())) _exit(++stored);
    SHOW(status_of(child) + stored);

    char *words[] = {"sh", "-c", "exit 7", NULL};
    SHOW(posix_spawn(&child, "/bin/sh", NULL, NULL, words, environ));
    SHOW(status_of(child));
    SHOW(posix_spawn(&child, "/no/such/program", NULL, NULL, words, environ));
}

int main(void) {
    handle(SIGUSR1, count, 0);
    children();
    int ends[2];
    pipe(ends);
    pthread_t thread = start(idle, ends);
    children();
    write(ends[1], "", 1);
    SHOW(join(thread));
}
