// A signal for a thread that blocks it is never given to another, even when a signalfd could read it.
#include "../linux.h"
#include <sys/signalfd.h>

static pthread_barrier_t step;

static void *blocker(void *unused) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    signalfd(-1, &set, 0);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    SHOW(sigwaitinfo(&set, NULL));
    return unused;
}

int main(void) {
    pthread_barrier_init(&step, NULL, 2);
    pthread_t thread = start(blocker, NULL);
    pthread_barrier_wait(&step);
    pthread_kill(thread, SIGUSR2);
    pthread_barrier_wait(&step);
    pthread_join(thread, NULL);
}
