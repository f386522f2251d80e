// Shared memory, segments, the break and limits behave as they do natively.
#include "../linux.h"
#include <sys/shm.h>

static long descend(long depth) {
    volatile char frame[4096];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

int main(void) {
    char *shared = pages(1, MAP_SHARED);
    int id = shmget(IPC_PRIVATE, 5000, 0600);
    char *segment = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    pid_t child = fork();
    if (!child) _exit(*shared = segment[4999] = 3);
    SHOW(status_of(child) + *shared + segment[4999]);
    SHOW(shmdt(segment));
    SHOW(msync(segment, 1, MS_ASYNC));

    char *grown = sbrk(1 << 20);
    SHOW(grown[(1 << 20) - 1]);
    SHOW((char *)sbrk(-(1 << 20)) - grown);

    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = limit.rlim_max < 64 << 20 ? limit.rlim_max : 64 << 20;
    setrlimit(RLIMIT_STACK, &limit);
    SHOW(descend(limit.rlim_cur / 16384));
    SHOW(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 1 << 30}));
    getrlimit(RLIMIT_AS, &limit);
    SHOW(limit.rlim_cur + *pages(1, MAP_PRIVATE));
}
