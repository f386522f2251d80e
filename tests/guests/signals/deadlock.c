// A process whose threads all wait for ever still dies of a signal, after its summary.
//@ log: Process terminating with default action of signal 14 (SIGALRM)
#include "../linux.h"

static void *join_main(void *main_thread) { return (void *)join((pthread_t)main_thread); }

int main(void) {
    ualarm(20000, 0);
    start(join_main, (void *)pthread_self());
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    for (;;) pthread_mutex_lock(&lock);
}
