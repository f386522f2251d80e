// Each signal can be caught, whether it is sent to the process or to the thread.
#include "../linux.h"

static volatile long caught;

static void add(int signal, siginfo_t *info, void *context) { caught += signal * (info->si_pid == getpid()); }

int main(void) {
    for (int signal = 1; signal <= SIGRTMAX; signal++) {
        if (signal == SIGKILL || signal == SIGSTOP || (signal > SIGSYS && signal < SIGRTMIN)) continue;
        handle(signal, add, 0);
        kill(getpid(), signal);
        raise(signal);
    }
    SHOW(caught);

    sigset_t queued = set_of(SIGRTMIN);
    sigprocmask(SIG_BLOCK, &queued, NULL);
    for (int sent = 0; sent < 500; sent++) kill(getpid(), SIGRTMIN);
    sigprocmask(SIG_UNBLOCK, &queued, NULL);
    SHOW(caught);
}
