// Lanes that are masked off raise no float exception, and embedded rounding raises none at all.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ stdout: 0 0 0 4
//@ stdout: 3eaaaaaa 3eaaaaab
#include <immintrin.h>
#include <stdio.h>

volatile __m512 ones, divisors, sink;
volatile __m512i down, up;

static unsigned take_flags(void) {
    unsigned flags = _mm_getcsr() & 0x3f;
    _mm_setcsr(_mm_getcsr() & ~0x3f);
    return flags;
}

int main(void) {
    ones = _mm512_set1_ps(1);
    divisors = _mm512_setr_ps(4, 0, -1, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1);
    unsigned raised[4];
    // Often enough for the loop to be compiled.
    for (int round = 0; round < 20000; round++) {
        take_flags();
        sink = _mm512_maskz_div_ps(0xfff5, ones, divisors);
        raised[0] = take_flags();
        sink = _mm512_mask_sqrt_ps(ones, 0xfff3, divisors);
        raised[1] = take_flags();
        down = (__m512i)_mm512_div_round_ps(ones, divisors, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
        up = (__m512i)_mm512_div_round_ps(ones, divisors, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
        raised[2] = take_flags();
        sink = _mm512_maskz_div_ps(0xfff7, ones, divisors);
        raised[3] = take_flags();
    }
    printf("%x %x %x %x\n", raised[0], raised[1], raised[2], raised[3]);
    printf("%llx %llx\n", down[1] >> 32, up[1] >> 32);
}
