// Two timers that each fire faster than an emulated handler runs still leave the program time to work.
#include "../linux.h"
#include <sys/time.h>

static volatile int handled;
static void count(int signal, siginfo_t *info, void *context) { handled++; }

int main(void) {
    handle(SIGALRM, count, SA_RESTART), handle(SIGRTMIN, count, SA_RESTART);
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 50000}, {0, 50000}}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    int steps = 0;
    while (steps < 2000 || !handled) steps++, getppid();
    signal(SIGALRM, SIG_IGN), signal(SIGRTMIN, SIG_IGN);
    puts("done");
}
