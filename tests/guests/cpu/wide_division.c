// Division of 128 bits in a hot loop gives the same results, and still traps when it overflows.
//@ build: gcc -O2 -g
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile unsigned long sum;

static void overflowed(int signal) {
    printf("%lx %d\n", sum, signal);
    fflush(stdout);
    _exit(0);
}

int main(void) {
    signal(SIGFPE, overflowed);
    for (unsigned long high = 1;; high++) {
        unsigned long quotient, remainder;
        __asm__ volatile("divq %4" : "=a"(quotient), "=d"(remainder) : "0"(~high), "1"(high), "r"(300000ul));
        sum += quotient ^ remainder;
        __asm__ volatile("idivq %4" : "=a"(quotient), "=d"(remainder) : "0"(high), "1"(-high), "r"(900001l));
        sum += quotient * remainder;
    }
}
