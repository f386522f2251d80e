// A selected lane past the end of a block is reported, although the vector is aligned and partly valid.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ log: Invalid read of size 4
//@ log: Invalid write of size 1
//@ log: 0 bytes after a block of size 44 alloc'd
#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

volatile __m512i sink;
volatile __mmask16 twelve = 0xfff;

int main(void) {
    void *block;
    if (posix_memalign(&block, 64, 44)) return 1; //~ allocated
    memset(block, 0, 44);
    __m512i numbers = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    sink = _mm512_maskz_load_epi32(twelve, block);                          //~ InvalidRead
    sink = _mm512_mask_i32gather_epi32(numbers, twelve, numbers, block, 4); //~ InvalidRead
    _mm512_mask_storeu_epi8(block, (1ULL << 45) - 1, numbers);              //~ InvalidWrite
    _mm512_mask_i32scatter_epi32(block, twelve, numbers, numbers, 4);       //~ InvalidWrite
    free(block);
}
