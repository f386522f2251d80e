// A threaded job is stopped for reading its terminal, and a namespace's first process takes only the
// signals that it handles.
//@ build: gcc -g -pthread
//@ options: --child-silent-after-fork=yes
#include "../linux.h"
#include <sched.h>

static void *read_a_byte(void *fd) {
    char byte;
    return (void *)read((long)fd, &byte, 1);
}

static void stop_in_the_background(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY), status;
    unlockpt(master);
    setsid();
    signal(SIGTTIN, SIG_DFL);
    long terminal = open(ptsname(master), O_RDWR);
    pid_t job = fork();
    if (job == 0) setpgid(0, 0), _exit(join(start(read_a_byte, (void *)terminal)));
    waitpid(job, &status, WUNTRACED);
    SHOW(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTTIN);
    kill(job, SIGKILL);
    status_of(job);
    signal(SIGHUP, SIG_IGN);
}

static void enter_a_namespace(void) {
    int ends[2];
    pipe(ends);
    if (unshare(CLONE_NEWUSER)) return;
    pthread_t reader = start(read_a_byte, (void *)(long)ends[0]);
    SHOW(unshare(CLONE_NEWPID));
    pid_t first = fork();
    if (first == 0) raise(SIGTERM), kill(getpid(), SIGINT), _exit(5);
    SHOW(status_of(first));
    write(ends[1], "", 1);
    SHOW(join(reader));
}

int main(void) {
    if (fork() == 0) stop_in_the_background(), _exit(0);
    wait(NULL);
    if (fork() == 0) enter_a_namespace(), _exit(0);
    wait(NULL);
}
