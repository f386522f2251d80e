// A deadlock is named at once, with each mutex's holder, and the process then waits as it would natively.
//@ options: --deterministic
//@ log: The program is in a deadlock
//@ log: Thread 1 waits for thread 2 to end
//@ log: Thread 2 waits for the mutex ledger, which thread 3 holds
//@ log: Thread 3 waits for the mutex till, which thread 2 holds
//@ log: Thread 4 waits on the condition variable opened
//@ log: withdraw (deadlocked.c:
//@ log: deposit (deadlocked.c:
//@ not-log: was here when the signal came
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t till = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t door = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;

static void lock_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(second);
}

static void *withdraw(void *unused) { return lock_both(&till, &ledger), unused; }
static void *deposit(void *unused) { return lock_both(&ledger, &till), unused; }

static void *queue(void *unused) {
    for (pthread_mutex_lock(&door);;) pthread_cond_wait(&opened, &door);
}

int main(void) {
    pthread_t threads[3];
    void *(*tasks[])(void *) = {withdraw, deposit, queue};
    ualarm(100000, 0);
    pthread_barrier_init(&both, NULL, 2);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, tasks[i], NULL);
    pthread_join(threads[0], NULL);
}
