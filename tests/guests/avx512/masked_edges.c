// Lanes that are masked off may lie past a heap block or in a page that faults, in any instruction.
//@ build: gcc -O2 -g -march=icelake-server
//@ build: clang -O2 -g -march=icelake-server
//@ stdout: 66 132 66 66 66 66
//@ stdout: 66 132 66 66 66 66
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNT = 11 };

static int total(__m512i lanes) { return _mm512_reduce_add_epi32(lanes); }

__attribute__((noinline)) void use(int *cells, __mmask16 live) {
    __m512i numbers = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m512i values = _mm512_add_epi32(numbers, _mm512_set1_epi32(1)), zeros = _mm512_setzero_si512(), doubled;
    _mm512_mask_storeu_epi32(cells, live, values);
    int loaded = total(_mm512_maskz_loadu_epi32(live, cells));
    asm volatile("vpaddd (%2), %1, %0%{%3%}%{z%}" : "=v"(doubled) : "v"(values), "r"(cells), "Yk"(live) : "memory");
    _mm512_mask_i32scatter_epi32(cells, live, numbers, values, 4);
    int gathered = total(_mm512_mask_i32gather_epi32(zeros, live, numbers, cells, 4));
    int expanded = total(_mm512_maskz_expandloadu_epi32(live << 5, cells));
    _mm512_mask_compressstoreu_epi32(cells, live, values);
    int compressed = total(_mm512_maskz_loadu_epi32(live, cells));
    char *bytes = (char *)(cells + COUNT) - COUNT;
    _mm512_mask_cvtepi32_storeu_epi8(bytes, live, values);
    int narrowed = total(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(live, bytes)));
    asm volatile("vpaddd (%1)%{1to16%}, %0, %0%{%2%}" : "+v"(values) : "r"(0L), "Yk"((__mmask16)0));
    printf("%d %d %d %d %d %d\n", loaded, total(doubled), gathered, expanded, compressed, narrowed);
}

int main(void) {
    int *block = malloc(COUNT * sizeof *block);
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + 4096, 4096);
    use(block, (1 << COUNT) - 1);
    use((int *)(pages + 4096) - COUNT, (1 << COUNT) - 1);
    free(block);
}
