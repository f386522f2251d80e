// Hand-written vector code whose result the defined lanes decide.
//@ build: gcc -O2 -g -march=x86-64-v3
//@ build: clang -O2 -g -march=x86-64-v3
#include "../use.h"
#include <immintrin.h>
#include <stdio.h>
#include <string.h>

/* The search ends at the first delimiter, before the undefined rest of the buffer. */
static NOINLINE int token_length(__m128i text) {
    return _mm_cmpestri(_mm_setr_epi8(0, ' ', ':', ':', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 4, text, 16, _SIDD_CMP_RANGES);
}

static NOINLINE int find_word(__m128i text) {
    return _mm_cmpistri(_mm_setr_epi8('s', 't', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), text, _SIDD_CMP_EQUAL_ORDERED);
}

/* A clamp bounds even an undefined lane. */
static NOINLINE int clamped_are_small(__m128i text) {
    return _mm_movemask_epi8(_mm_min_epu8(text, _mm_set1_epi8(100))) == 0;
}

static NOINLINE int narrowed_signs(__m128i text) {
    return _mm_movemask_epi8(_mm_packs_epi16(_mm_srli_epi16(text, 1), _mm_setzero_si128()));
}

static NOINLINE long sum_of_first(__m128i text, int count) {
    __m128i wanted = _mm_cmpgt_epi8(_mm_set1_epi8(count), _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    __m128i sums = _mm_sad_epu8(_mm_blendv_epi8(_mm_setzero_si128(), text, wanted), _mm_setzero_si128());
    return _mm_extract_epi64(sums, 0) + _mm_extract_epi64(sums, 1);
}

static NOINLINE unsigned long compacted(__m128i text) {
    return _pext_u64(_mm_cvtsi128_si64(text), 0x0f0f0f0f0f) + _bzhi_u64(_mm_cvtsi128_si64(text), 24);
}

int main(void) {
    char *buffer = fresh(16);
    memcpy(buffer, "Host:", 5);
    ESCAPE(buffer);
    __m128i text = _mm_loadu_si128((__m128i *)buffer);
    printf("%d %d %d %d %ld %lx\n", token_length(text), find_word(text), clamped_are_small(text), narrowed_signs(text),
           sum_of_first(text, 5), compacted(text));
    free(buffer);
}
