// VALGRIND_NON_SIMD_CALL runs a function with no checks, given the thread's number. Checks resume after it.
//@ stdout: 1 20 300 -> 321
#include <stdio.h>
#include <stdlib.h>

#include "request.h"

static volatile char *block;

static long sum(long thread, long first, long second) {
    block[4] = 0;
    printf("%ld %ld %ld", thread, first, second);
    return thread + first + second;
}

int main(void) {
    block = malloc(4);
    printf(" -> %ld\n", (long)REQUEST(0x1103, sum, 20, 300));
    block[4] = 0; //~ InvalidWrite
    free((void *)block);
}
