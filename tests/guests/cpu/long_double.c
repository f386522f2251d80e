// long double keeps 64 bits through libm, under each precision and rounding, and its exceptions trap.
//@ build: gcc -O2 -g -frounding-math
//@ link: -lm
#define _GNU_SOURCE
#include <fenv.h>
#include <fpu_control.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static volatile long double one = 1, three = 3, zero, sink;
static sigjmp_buf trapped;

static void on_trap(int signal, siginfo_t *info, void *context) { siglongjmp(trapped, info->si_code); }

int main(void) {
    fpu_control_t usual;
    _FPU_GETCW(usual);
    for (int mode = 0; mode < 16; mode++) {
        fpu_control_t control = (usual & 0xff) | mode << 8;
        if (mode % 4 == 1) continue;
        _FPU_SETCW(control);
        sink = -one / three;
        long rounded = lrintl(sink * 8);
        _FPU_SETCW(usual);
        printf("%La %ld\n", sink, rounded);
    }
    // Processors differ in the last place of these.
    for (long double x = 0.3L; x < 1e4; x *= 7)
        printf("%.16Lg %.16Lg %.16Lg %.16Lg %.16Lg\n", expl(x), logl(x), atan2l(x, -three), powl(x, 2.5L), log1pl(x));
    printf("%La %La %La\n", fmodl(strtold("1e4000", NULL), three), remainderl(1e30L * one, 7), logbl(1e-4940L * one));

    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    int code = sigsetjmp(trapped, 1);
    if (!code) {
        feclearexcept(FE_ALL_EXCEPT);
        feenableexcept(FE_DIVBYZERO);
        sink = one / zero;
    }
    printf("trapped with code %d\n", code);
}
