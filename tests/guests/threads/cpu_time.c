// Each thread has its own CPU time, which stands still while it waits for another that spins.
#include "../linux.h"

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *spin(void *unused) {
    while (milliseconds() < 200)
        for (volatile int round = 0; round < 10000; round++) {}
    return unused;
}

int main(void) {
    long before = milliseconds();
    pthread_join(start(spin, NULL), NULL);
    SHOW(milliseconds() - before < 100);
}
