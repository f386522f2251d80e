// rcpps and rsqrtps give the host's bits, in cold code and in hot.
//@ build: gcc -O2 -g
#include <stdio.h>
#include <emmintrin.h>

int main(void) {
    unsigned long digest = 0;
    for (unsigned long bits = 0; bits < 1ul << 32; bits += 19997) {
        __m128 operands = _mm_castsi128_ps(_mm_setr_epi32(bits, bits / 2 + 0x20000000, bits / 64 + 0x3f000000, 0));
        __m128 results[] = {_mm_rcp_ps(operands), _mm_rsqrt_ps(operands), _mm_rsqrt_ss(operands)};
        for (int index = 0; index < 6; index++) digest = digest * 1000003 + _mm_cvtsi128_si64(_mm_castps_si128(index % 2 ? _mm_movehl_ps(results[index / 2], results[index / 2]) : results[index / 2]));
    }
    printf("%lx\n", digest);
}
