// seccomp filters judge the program's calls, and pass to its threads, children and successors.
//@ build: gcc -g -pthread
//@ options: --child-silent-after-fork=yes
#include "../linux.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <ucontext.h>

#define INSTALL(flags, ...) \
    install(flags, (struct sock_filter[]){__VA_ARGS__}, sizeof((struct sock_filter[]){__VA_ARGS__}) / 8)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(value) BPF_STMT(BPF_RET | BPF_K, value)

static long install(int flags, struct sock_filter *code, int length) {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){length, code});
}

static long answer(int flags, int call, unsigned verdict) {
    return INSTALL(flags, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(verdict), RETURN(SECCOMP_RET_ALLOW));
}

static void emulate(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 1000 * info->si_errno + info->si_syscall;
}

static void *die_alone(void *unused) {
    answer(0, SYS_getuid, SECCOMP_RET_KILL_THREAD);
    getuid();
    puts("survived");
    return unused;
}

static void *confine_everyone(void *unused) {
    return (void *)answer(SECCOMP_FILTER_FLAG_TSYNC, SYS_uname, SECCOMP_RET_ERRNO | EACCES);
}

int main(int count, char **arguments) {
    if (count > 1) return syscall(SYS_uname, &(char[390]){0}) ? errno : 0;
    pid_t child = fork();
    if (child == 0) prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), write(1, "strict\n", 7), getppid(), abort();
    SHOW(status_of(child));

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    SHOW(INSTALL(0, LOAD(nr)));
    SHOW(INSTALL(0, BPF_STMT(BPF_LD | BPF_MEM, 1), RETURN(SECCOMP_RET_ALLOW)));
    SHOW(INSTALL(0, BPF_STMT(BPF_JMP | BPF_JA, 1), RETURN(SECCOMP_RET_ALLOW)));
    SHOW(INSTALL(0, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 64), RETURN(SECCOMP_RET_ALLOW)));
    SHOW(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_LOG, NULL));
    // getpgid(n) fails with the error 3n + 1.
    SHOW(INSTALL(0, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpgid, 1, 0), RETURN(SECCOMP_RET_ALLOW),
                 LOAD(args[0]), BPF_STMT(BPF_ST, 2), BPF_STMT(BPF_LDX | BPF_MEM, 2), BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 1),
                 BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, SECCOMP_RET_ERRNO + 1),
                 BPF_STMT(BPF_RET | BPF_A, 0)));
    SHOW(getpgid(4));
    SHOW(prctl(PR_GET_SECCOMP));

    handle(SIGSYS, emulate, 0);
    answer(0, SYS_getppid, SECCOMP_RET_TRAP | 7);
    answer(0, SYS_getppid, SECCOMP_RET_ERRNO | EIO);
    SHOW(getppid());
    answer(0, SYS_clock_gettime, SECCOMP_RET_ERRNO | EIO);
    SHOW(syscall(SYS_clock_gettime, CLOCK_REALTIME_COARSE, &(struct timespec){0}));
    SHOW(clock_gettime(CLOCK_REALTIME_COARSE, &(struct timespec){0}));
    join(start(die_alone, NULL));
    SHOW(getuid() == geteuid());
    SHOW(join(start(confine_everyone, NULL)));
    if ((child = fork()) == 0) execl("/nowhere", "", NULL), execl(arguments[0], "", "again", NULL), abort();
    SHOW(status_of(child));
    if ((child = fork()) == 0) answer(0, SYS_getgid, SECCOMP_RET_KILL_PROCESS), getgid(), abort();
    SHOW(status_of(child) & 127);
}
