// `min(a, b) == a` is defined wherever `a <= b` is, and no further.
//@ build: gcc -O2 -g -msse4.1
//@ build: gcc -O2 -g -mavx2
#include "../use.h"
#include <immintrin.h>

static NOINLINE int at_most(const void *lanes, short limit) {
    __m128i a = _mm_loadu_si128(lanes);
    return _mm_movemask_epi8(_mm_cmpeq_epi16(_mm_min_epu16(a, _mm_set1_epi16(limit)), a));
}

static NOINLINE int at_least(const void *lanes, short limit) {
    __m128i a = _mm_loadu_si128(lanes);
    return _mm_movemask_epi8(_mm_cmpeq_epi16(a, _mm_max_epu16(_mm_set1_epi16(limit), a)));
}

int main(void) {
    unsigned char *lanes = fresh(16);
    for (int high = 1; high < 16; high += 2) lanes[high] = 1;
    for (int round = 0; round < 5000; round++) {
        if (at_most(lanes, 0x1ff) != 0xffff || at_least(lanes, 0x100) != 0xffff || at_most(lanes, 0xff)) abort();
    }
    if (at_most(lanes, 0x1fe) == 1) abort();  //~ UninitCondition
    if (at_least(lanes, 0x101) == 1) abort(); //~ UninitCondition
    free(lanes);
}
