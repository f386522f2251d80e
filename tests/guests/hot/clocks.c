// Clocks that are read without a system call go forwards, define what they write, and are still checked.
//@ build: gcc -O2 -g -w
#include "../use.h"
#include <sys/time.h>
#include <time.h>

int main(void) {
    long last = 0;
    for (int i = 0; i < 5000; i++) {
        struct timespec *now = fresh(sizeof *now), wall;
        struct timeval day;
        if (clock_gettime(CLOCK_MONOTONIC, now) || clock_gettime(CLOCK_REALTIME, &wall) || gettimeofday(&day, NULL)) abort();
        long time = now->tv_sec * 1000000000 + now->tv_nsec;
        if (time < last || day.tv_usec >= 1000000 || labs(day.tv_sec - wall.tv_sec) > 60) abort();
        last = time;
        free(now);
    }
    void *half = fresh(8);
    clock_gettime(CLOCK_MONOTONIC, half); //~ SyscallParam
    free(half);
}
