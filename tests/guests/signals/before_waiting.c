// A call that waits under a mask reports what is ready before it takes a signal, and a fast timer
// leaves the program time to work.
#include "../linux.h"
#include <sys/epoll.h>
#include <sys/time.h>

static volatile int handled;
static void count(int signal, siginfo_t *info, void *context) { handled++; }

int main(void) {
    sigset_t one = set_of(SIGUSR1), none = set_of(SIGUSR2);
    sigprocmask(SIG_BLOCK, &one, NULL);
    handle(SIGUSR1, count, 0);
    int ends[2], set = epoll_create1(0);
    pipe(ends);
    struct epoll_event event = {EPOLLIN};
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
    for (int is_ready = 0; is_ready < 2; is_ready++) {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(ends[0], &readable);
        raise(SIGUSR1);
        SHOW(epoll_pwait(set, &event, 1, 0, &none));
        SHOW(ppoll(&(struct pollfd){ends[0], POLLIN}, 1, NULL, &none));
        raise(SIGUSR1);
        SHOW(pselect(ends[0] + 1, &readable, NULL, NULL, NULL, &none));
        SHOW(FD_ISSET(ends[0], &readable));
        raise(SIGUSR1);
        SHOW(epoll_pwait(set, &event, 1, -1, &none));
        SHOW(handled);
        write(ends[1], "", 1);
    }

    int null = open("/dev/null", O_WRONLY);
    long written = 0;
    handle(SIGALRM, count, SA_RESTART);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 25}, {0, 25}}, NULL);
    for (int step = 0; step < 300; step++) written += write(null, "", 1);
    signal(SIGALRM, SIG_IGN);
    SHOW(written);
}
