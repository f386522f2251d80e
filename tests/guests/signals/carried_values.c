// The value that a signal carries may be unset, and comes back so.
#include "../linux.h"

static volatile int uses_pointer;

static void receive(int signal, siginfo_t *info, void *context) {
    USE(info->si_value.sival_int);
    if (uses_pointer) USE((long)info->si_value.sival_ptr >> 32); //~ UninitCondition
}

int main(void) {
    handle(SIGUSR1, receive, 0);
    union sigval *half = malloc(sizeof *half);
    half->sival_int = 5;
    sigqueue(getpid(), SIGUSR1, *half);
    uses_pointer = 1;
    sigqueue(getpid(), SIGUSR1, *half);

    sigset_t set = set_of(SIGUSR2);
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct sigevent *event = malloc(sizeof *event); //~ origin
    event->sigev_notify = SIGEV_SIGNAL;
    event->sigev_signo = SIGUSR2;
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000}, NULL);
    siginfo_t info;
    sigwaitinfo(&set, &info);
    USE(info.si_value.sival_int); //~ UninitCondition

    // The same bits, but defined.
    sigqueue(getpid(), SIGUSR2, (union sigval){.sival_ptr = NULL});
    sigwaitinfo(&set, &info);
    USE(info.si_value.sival_int);
}
