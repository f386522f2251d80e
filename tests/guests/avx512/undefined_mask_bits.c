// Comparing a lane that was never written leaves one undefined bit in the mask, with its origin.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ build: clang -O1 -g -march=x86-64-v4
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>

#define OPAQUE __attribute__((noinline))

OPAQUE __mmask16 positive(const int *cells) { return _mm512_cmpgt_epi32_mask(_mm512_loadu_si512(cells), _mm512_setzero_si512()); }
OPAQUE void blend(int *to, __mmask16 which, const int *from) {
    _mm512_storeu_si512(to, _mm512_mask_loadu_epi32(_mm512_set1_epi32(9), which, from));
}
OPAQUE void mark(int *to, __mmask16 which) {
    _mm512_mask_storeu_epi32(to, which, _mm512_set1_epi32(1)); //~ UninitCondition
}

int main(void) {
    static int ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, out[16];
    volatile int *cells = malloc(64); //~ origin
    for (int lane = 0; lane < 16; lane++)
        if (lane != 9) cells[lane] = lane % 2;
    volatile __mmask16 mask = positive((int *)cells);
    if (mask != 0) puts("a defined bit decides");
    if (mask & 1 << 11) puts("another lane");
    if (mask & 1 << 9) puts("the unwritten lane"); //~ UninitCondition
    blend(out, mask, ones);
    if (out[8] == 9) puts("kept");
    if (out[9] == 9) puts("kept or not"); //~ UninitCondition
    mark(out, mask & 0xff);
    mark(out, mask);
    free((void *)cells);
}
