// Waiters move from a futex to a priority-inheritance lock, and a thread's signal reaches its signalfd.
#include "../linux.h"
#include <linux/futex.h>
#include <sys/signalfd.h>

static int condition, lock;

static void *await_lock(void *unused) {
    syscall(SYS_futex, &condition, FUTEX_WAIT_REQUEUE_PI_PRIVATE, 0, NULL, &lock, 0);
    long is_owner = (lock & FUTEX_TID_MASK) == gettid();
    syscall(SYS_futex, &lock, FUTEX_UNLOCK_PI_PRIVATE, 0, NULL, NULL, 0);
    return (void *)is_owner;
}

static void *read_signal(void *set) {
    struct signalfd_siginfo info;
    read(signalfd(-1, set, 0), &info, sizeof info);
    return (void *)(long)info.ssi_signo;
}

int main(void) {
    pthread_t first = start(await_lock, NULL), second = start(await_lock, NULL);
    for (long moved = 0; moved < 2; usleep(1000)) {
        long count = syscall(SYS_futex, &condition, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 9, &lock, 0);
        if (count < 0) return 1;
        moved += count;
    }
    SHOW(join(first) + join(second));

    sigset_t set = set_of(SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    pthread_t reader = start(read_signal, &set);
    usleep(10000);
    pthread_kill(reader, SIGUSR1);
    SHOW(join(reader));
}
