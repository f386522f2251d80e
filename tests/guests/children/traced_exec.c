// A traced exec of /proc/self/exe runs the guest again, with its mask and pending signals.
//@ options: --trace-children=yes
#include "../linux.h"

int main(int count, char **arguments) {
    sigset_t set = set_of(SIGUSR2);
    if (count == 1) {
        sigprocmask(SIG_BLOCK, &set, NULL);
        raise(SIGUSR2);
        if (execl("/no/such/program", "name", NULL) != -1 || errno != ENOENT) abort();
        execl("/proc/self/exe", "name", "again", NULL);
    }
    if (strcmp(arguments[0], "name") || sigwaitinfo(&set, NULL) != SIGUSR2) abort();
    USE(*(int *)malloc(4)); //~ UninitCondition
}
