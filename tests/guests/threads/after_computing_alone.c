// A thread that has computed alone, and so has long slices, still takes signals and shares the processor.
//@ build: gcc -O1 -g
#include "../linux.h"
#include <sys/time.h>

static volatile int stage;

static void compute(void) {
    for (volatile int round = 0; round < 5000000; round++) {}
}

static void on_alarm(int unused) { stage = 1; }

static void *advance(void *unused) {
    stage = 2;
    while (stage != 3) {}
    return unused;
}

int main(void) {
    compute();
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
    while (stage != 1) {}
    compute();
    pthread_t other = start(advance, NULL);
    while (stage != 2) {}
    stage = 3;
    SHOW(join(other));
}
