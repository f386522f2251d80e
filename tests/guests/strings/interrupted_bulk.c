// A loop of long fills is interrupted after a few of them, not after a whole turn's worth of calls.
#include "../linux.h"
#include <sys/time.h>

static volatile sig_atomic_t has_rung;

static void ring(int number) { has_rung = number; }

int main(void) {
    volatile size_t size = 16 << 20;
    char *block = malloc(size);
    signal(SIGALRM, ring);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
    int rounds = 0;
    while (!has_rung && rounds < 2000) memset(block, ++rounds, size);
    SHOW(rounds < 2000);
    free(block);
}
