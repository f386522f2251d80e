// Bitsets, requeueing, timeouts, priority inheritance and robust locks behave as the kernel's do.
#include "../linux.h"
#include <linux/futex.h>

static unsigned word, other;
static pthread_mutex_t lock;
static long total;

static long futex(unsigned *address, int operation, int value, long fourth, unsigned *second, int last) {
    return syscall(SYS_futex, address, operation | FUTEX_PRIVATE_FLAG, value, fourth, second, last);
}

static void *waiter(void *bits) { return (void *)futex(&word, FUTEX_WAIT_BITSET, 0, 0, NULL, (long)bits); }

static void *adder(void *unused) {
    for (int round = 0; round < 200; round++) {
        pthread_mutex_lock(&lock);
        long seen = total;
        sched_yield();
        total = seen + 1;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *abandoner(void *unused) { return (void *)(long)pthread_mutex_lock(&lock); }

int main(void) {
    SHOW(futex(&word, FUTEX_WAIT, 1, 0, NULL, 0));
    SHOW(futex(&word, FUTEX_WAIT, 0, (long)&(struct timespec){0, 1000}, NULL, 0));
    pthread_t low = start(waiter, (void *)1), high = start(waiter, (void *)2);
    for (long moved = 0; moved < 2; sched_yield()) moved += futex(&word, FUTEX_CMP_REQUEUE, 0, 2, &other, 0);
    SHOW(futex(&word, FUTEX_WAKE, 2, 0, NULL, 0));
    SHOW(futex(&other, FUTEX_WAKE_BITSET, 2, 0, NULL, 2));
    SHOW(join(high));
    SHOW(futex(&word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0)));
    SHOW(join(low) + other);

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&lock, &attributes);
    pthread_t adders[] = {start(adder, NULL), start(adder, NULL), start(adder, NULL)};
    for (int at = 0; at < 3; at++) join(adders[at]);
    SHOW(total);
    join(start(abandoner, NULL));
    SHOW(pthread_mutex_lock(&lock) == EOWNERDEAD);
}
