// Names, priorities, processors and directories belong to each thread, and what it starts inherits them.
//@ build: gcc -g -pthread
//@ options: --child-silent-after-fork=yes
#include "../linux.h"
#include <sched.h>
#include <spawn.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

static int base_niceness, last_processor;

static void *describe(void *who) {
    char name[16], directory[256];
    cpu_set_t processors;
    prctl(PR_GET_NAME, name);
    sched_getaffinity(0, sizeof processors, &processors);
    dprintf(1, "%s: %s, nicer by %d, policy %d, %d processors, in %s\n", (char *)who, name,
            getpriority(PRIO_PROCESS, 0) - base_niceness, sched_getscheduler(0), CPU_COUNT(&processors),
            getcwd(directory, sizeof directory));
    return NULL;
}

static void *set_itself_apart(void *unused) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(last_processor, &one);
    sched_setaffinity(0, sizeof one, &one);
    prctl(PR_SET_NAME, "apart");
    setpriority(PRIO_PROCESS, 0, base_niceness + 1);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    SHOW(unshare(CLONE_FS));
    SHOW(chdir("/dev"));
    SHOW(close(open("null", O_RDONLY)));
    describe("itself");
    join(start(describe, "its thread"));
    pid_t child = fork();
    if (child == 0) join(start(describe, "its child's thread")), _exit(3);
    SHOW(status_of(child));
    SHOW(posix_spawn(&child, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", "test -c null", NULL}, environ));
    SHOW(status_of(child));
    return unused;
}

static void *become_nobody(void *unused) {
    setfsuid(65534);
    SHOW(close(open("/etc/shadow", O_RDONLY)));
    return unused;
}

static void *replace_the_process(void *unused) {
    unshare(CLONE_FS);
    chdir("/proc");
    if (fork() == 0) execl("/bin/sh", "sh", "-c", "pwd -P", NULL);
    wait(NULL);
    return unused;
}

int main(void) {
    cpu_set_t processors;
    sched_getaffinity(0, sizeof processors, &processors);
    for (int at = 0; at < CPU_SETSIZE; at++)
        if (CPU_ISSET(at, &processors)) last_processor = at;
    base_niceness = getpriority(PRIO_PROCESS, 0);
    chdir("/");
    join(start(set_itself_apart, NULL));
    describe("main");
    join(start(become_nobody, NULL));
    SHOW(setfsuid(-1) == (int)geteuid());
    join(start(replace_the_process, NULL));
}
