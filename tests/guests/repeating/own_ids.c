// Every call that takes or gives a process's id agrees with getpid and fork.
#include "../linux.h"
#include <linux/capability.h>
#include <sys/shm.h>
#include <sys/signalfd.h>

int main(void) {
    sigset_t ended = set_of(SIGCHLD);
    sigprocmask(SIG_BLOCK, &ended, NULL);
    int file = open("locked", O_RDWR | O_CREAT, 0600), ends[2];
    struct flock lock = {.l_type = F_WRLCK};
    fcntl(file, F_SETLK, &lock);
    pid_t self = getpid(), child = fork();
    if (!child) _exit(fcntl(file, F_GETLK, &lock) || lock.l_pid != self);
    struct signalfd_siginfo info;
    read(signalfd(-1, &ended, 0), &info, sizeof info);
    SHOW(info.ssi_pid == child), SHOW(status_of(child));

    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    struct { struct cmsghdr header; struct ucred sender; } control = {
        {CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS}, {self, getuid(), getgid()}};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    SHOW(sendmsg(ends[0], &message, 0)), SHOW(control.sender.pid == self);
    control.sender.pid = 0;
    SHOW(recvmsg(ends[1], &message, 0)), SHOW(control.sender.pid == self);

    SHOW(syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, self}, &(struct __user_cap_data_struct[2]){0}));
    SHOW(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_PID, self}));
    SHOW(fcntl(ends[0], F_GETOWN) == self), SHOW(syscall(SYS_fcntl, ends[0], F_GETOWN) == self);
    clockid_t clock;
    SHOW(clock_getcpuclockid(self, &clock));

    int id = shmget(IPC_PRIVATE, 4096, 0600);
    struct shmid_ds segment;
    shmctl(id, IPC_STAT, &segment), shmctl(id, IPC_RMID, NULL);
    SHOW(segment.shm_cpid == self);
}
