// futex_waitv returns the index of the futex that was woken, and leaves the other queues.
//@ build: gcc -g -pthread
#include "../linux.h"
#include <linux/futex.h>

static uint32_t words[3];
static struct futex_waitv list[3];

static void *wait_for_any(void *unused) {
    return (void *)syscall(SYS_futex_waitv, list, 3, 0, NULL, 0);
}

static long wake(uint32_t *word) { return syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1); }

int main(void) {
    for (int at = 0; at < 3; at++) list[at] = (struct futex_waitv){0, (uintptr_t)&words[at], FUTEX_32 | FUTEX_PRIVATE_FLAG};
    struct timespec past = {0};
    SHOW(syscall(SYS_futex_waitv, list, 3, 0, &past, CLOCK_MONOTONIC));
    if (errno == ENOSYS) return 0;
    SHOW(syscall(SYS_futex_waitv, list, 0, 0, NULL, 0));
    SHOW(syscall(SYS_futex_waitv, list, 3, 0, &past, CLOCK_BOOTTIME));
    words[1] = 1;
    SHOW(syscall(SYS_futex_waitv, list, 3, 0, NULL, 0));
    words[1] = 0;

    pthread_t waiter = start(wait_for_any, NULL);
    while (wake(&words[2]) == 0) usleep(1000);
    SHOW(join(waiter));
    SHOW(wake(&words[0]));

    uint32_t elsewhere = 0;
    waiter = start(wait_for_any, NULL);
    while (syscall(SYS_futex, &words[1], FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &elsewhere, 0) == 0) usleep(1000);
    SHOW(wake(&words[1]));
    SHOW(wake(&elsewhere));
    SHOW(join(waiter));
}
