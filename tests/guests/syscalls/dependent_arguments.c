// An argument that counts only beside another is checked then, and only then.
#include "../linux.h"
#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/shm.h>

// The value is kept, but its lowest bit is undefined.
static long unset(long value) {
    static volatile long one = 1;
    return value ^ *(long *)malloc(8) & one;
}

int main(void) {
    long space[32] = {0}, at = (long)space;
    syscall(SYS_sendto, -1, "", 0, 0, NULL, unset(16));
    syscall(SYS_sendto, -1, "", 0, 0, at, unset(16)); //~ SyscallParam
    syscall(SYS_accept, -1, NULL, unset(at));
    syscall(SYS_accept, -1, at, unset(at)); //~ SyscallParam
    syscall(SYS_epoll_pwait, -1, at, 1, 0, NULL, unset(8));
    syscall(SYS_epoll_pwait, -1, at, 1, 0, at, unset(8)); //~ SyscallParam
    syscall(SYS_shmctl, -1, IPC_RMID, unset(at));
    syscall(SYS_shmctl, -1, IPC_STAT, unset(at)); //~ SyscallParam
    syscall(SYS_prctl, PR_GET_DUMPABLE, unset(0), unset(0), unset(0), unset(0));
    syscall(SYS_prctl, PR_GET_NO_NEW_PRIVS, 0, 0, 0, unset(0)); //~ SyscallParam
    syscall(SYS_kcmp, -1, -1, 1, unset(0), unset(0));
    syscall(SYS_kcmp, -1, -1, 0, 0, unset(0)); //~ SyscallParam
    syscall(SYS_futex, at, FUTEX_WAKE_PRIVATE, 1, unset(0), unset(at));
    syscall(SYS_futex, at, FUTEX_REQUEUE_PRIVATE, 1, unset(0), at + 8); //~ SyscallParam
    syscall(SYS_statx, 0, NULL, 0, 0, NULL);
    syscall(SYS_statx, AT_FDCWD, "/", 0, 0, NULL);    //~ SyscallParam
    epoll_ctl(-1, EPOLL_CTL_ADD, 0, calloc(1, 4));    //~ SyscallParam
}
