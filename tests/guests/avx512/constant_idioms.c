// Compilers make constants from registers that hold anything, which may be undefined.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ stdout: ffff 0 ffff 0 -16 0 32
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    void *volatile unwritten = malloc(64);
    __m512i junk = _mm512_loadu_si512(unwritten), ones = junk, zeros = junk, inverse = junk;
    __mmask16 unknown = _mm512_movepi32_mask(junk), all, none, equal, less;
    asm("kxnorw %1, %1, %0" : "=k"(all) : "k"(unknown));
    asm("kxorw %1, %1, %0" : "=k"(none) : "k"(unknown));
    asm("vpcmpeqd %1, %1, %0" : "=k"(equal) : "v"(junk));
    asm("vpcmpltud %1, %1, %0" : "=k"(less) : "v"(junk));
    asm("vpternlogd $0xff, %0, %0, %0" : "+v"(ones));
    asm("vpxord %0, %0, %0" : "+v"(zeros));
    asm("vpternlogd $0x55, %1, %0, %0" : "+v"(inverse) : "v"(_mm512_set1_epi32(~2)));
    printf("%x %x %x %x %d %d %d\n", all, none, equal, less, _mm512_reduce_add_epi32(ones), _mm512_reduce_add_epi32(zeros),
           _mm512_reduce_add_epi32(inverse));
    free(unwritten);
}
