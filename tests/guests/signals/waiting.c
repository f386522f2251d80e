// Blocked signals wait for sigwait, signalfd, ppoll or another thread, and timers find their thread.
#include "../linux.h"
#include <semaphore.h>
#include <sys/signalfd.h>

static volatile int handled;
static sem_t fired;

static void count(int signal, siginfo_t *info, void *context) { handled++; }
static void fire(union sigval value) { sem_post(value.sival_ptr); }

static void *await(void *signal) {
    sigset_t set = set_of((long)signal);
    return (void *)(long)sigwaitinfo(&set, NULL);
}

int main(void) {
    sigset_t user = set_of(SIGUSR1), child = set_of(SIGCHLD), none = set_of(SIGWINCH);
    handle(SIGUSR1, count, SA_RESTART);
    sigprocmask(SIG_BLOCK, &user, NULL);
    sigprocmask(SIG_BLOCK, &child, NULL);

    raise(SIGUSR1);
    raise(SIGUSR1);
    SHOW(ppoll(NULL, 0, NULL, &none));
    SHOW(handled);

    raise(SIGUSR1);
    struct signalfd_siginfo record;
    SHOW(read(signalfd(-1, &user, 0), &record, sizeof record));
    SHOW(record.ssi_signo);

    pthread_t thread = start(await, (void *)SIGUSR1);
    usleep(1000);
    pthread_kill(thread, SIGUSR1);
    SHOW(join(thread));
    thread = start(await, (void *)SIGCHLD);
    if (!fork()) _exit(0);
    SHOW(join(thread));

    timer_t timer;
    sem_init(&fired, 0, 0);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = fire, .sigev_value.sival_ptr = &fired};
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
    SHOW(sem_wait(&fired));
}
