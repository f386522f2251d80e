// Hot loops keep to the rounding and flushing in force, across calls and signals.
//@ build: gcc -O2 -g -frounding-math
//@ link: -lm
#include "../use.h"
#include <fenv.h>
#include <signal.h>
#include <stdio.h>
#include <xmmintrin.h>

static volatile long double in_handler;

static void handle(int number) { in_handler += number / 3.0L; }

static NOINLINE void sum(void) {
    volatile double tiny = 1e-310;
    double narrow = 0, small = 0;
    long double wide = 0;
    feclearexcept(FE_ALL_EXCEPT);
    for (int term = 1; term < 20000; term++) {
        narrow += 1.0 / term, small += tiny / term, wide += 1.0L / term;
        if (term % 5000 == 0) raise(SIGUSR1);
    }
    printf("%a %a %La %La %x\n", narrow, small, wide, in_handler, fetestexcept(FE_ALL_EXCEPT));
}

int main(void) {
    signal(SIGUSR1, handle);
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD};
    for (int at = 0; at < 3; at++) fesetround(modes[at]), sum();
    _mm_setcsr(_mm_getcsr() | 0x8040);
    sum();
}
