// Does what its first argument names. With none, it has one error.
#include "linux.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, 1); }

__attribute__((noinline)) static void store(volatile long *place) { *place = 0; }

// The parent's map is the emulator's, which this child shares. Prints how many stores did not fault.
static int store_wildly(void) {
    if (fork()) return wait(&(int){0}) < 0;
    char line[4400];
    sprintf(line, "/proc/%d/maps", getppid());
    FILE *maps = fopen(line, "r");
    signal(SIGSEGV, recover);
    signal(SIGBUS, recover);
    volatile int tried = 0, written = 0;
    long own;
    for (uint64_t start, end; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%lx", &start, &end) != 2 || start < 16ul << 40) continue;
        for (volatile int part = 0; part <= 4; part++, tried++) {
            for (int round = 0; round < 5000; round++) store(&own);
            if (sigsetjmp(recovery, 1)) continue;
            store((long *)(start + (end - 8 - start) / 32 * 8 * part));
            written++;
        }
    }
    printf("%s tried, %d written\n", tried > 50 ? "many" : "few", written);
    return 0;
}

static void forbid_personality(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_personality, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps})) abort();
}

static int copy_to_memory(const char *path) {
    int copy = memfd_create("copy", MFD_CLOEXEC), file = open(path, O_RDONLY | O_CLOEXEC);
    while (sendfile(copy, file, NULL, 1 << 20) > 0) {}
    return copy;
}

int main(int count, char **words) {
    if (count == 1) {
        USE(*(int *)malloc(4));
        return 0;
    }
    char *mode = words[1], **command = words + 2, path[32];
    if (!strcmp(mode, "wild")) return store_wildly();
    if (!strcmp(mode, "allocate")) return !malloc(atol(command[0]) << 20);
    if (!strcmp(mode, "reserve")) return mmap((void *)(96ul << 40), 1ul << 40, 0, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
    if (!strcmp(mode, "no-personality")) forbid_personality();
    if (!strcmp(mode, "memfd")) return fexecve(copy_to_memory(command[0]), command, environ);
    if (!strcmp(mode, "memfd-path")) sprintf(path, "/proc/self/fd/%d", copy_to_memory(command[0])), command[0] = path;
    if (!strcmp(mode, "deleted")) {
        int file = open(command[0], O_PATH | O_CLOEXEC);
        unlink(command[0]);
        return fexecve(file, command, environ);
    }
    if (!strcmp(mode, "lowered")) setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40});
    if (!strcmp(mode, "lowered") || !strcmp(mode, "full"))
        while (open("/", O_RDONLY | O_CLOEXEC) >= 0) {}
    return execvp(command[0], command);
}
