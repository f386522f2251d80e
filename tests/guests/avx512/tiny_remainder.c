// Processors disagree about flushing here when underflow is unmasked, and a recording needs one answer.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ stdout: 1234 0 1234 0
#include <immintrin.h>
#include <stdio.h>

static long long remainder_under(unsigned controls) {
    const unsigned usual = _mm_getcsr();
    __m128i value = _mm_set1_epi64x(0x1234);
    asm volatile("ldmxcsr %1; vreducepd $3, %0, %0; ldmxcsr %2" : "+v"(value) : "m"(controls), "m"(usual));
    return _mm_cvtsi128_si64(value);
}

int main(void) {
    const unsigned masked = _MM_MASK_MASK, unmasked = masked & ~_MM_MASK_UNDERFLOW;
    printf("%llx %llx %llx %llx\n", remainder_under(masked), remainder_under(masked | _MM_FLUSH_ZERO_ON),
           remainder_under(unmasked), remainder_under(unmasked | _MM_FLUSH_ZERO_ON));
}
