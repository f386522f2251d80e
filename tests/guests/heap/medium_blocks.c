// Blocks whose shadow is only filled in where it is touched are checked like any others, however many there are.
//@ build: gcc -O1 -g
//@ log: 0 bytes after a block of size 40,000 alloc'd
//@ log: 30,000 bytes inside a block of size 40,000 free'd
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE = 40000, MANY = 7000 };
static volatile char *volatile blocks[MANY];

/// The next owner of these pages must find them writable.
static void free_with_guard_page(void) {
    for (int round = 0; round < 60; round++) {
        char *volatile stack = malloc(1 << 20);
        memset(stack, 1, 1 << 20);
        assert(mprotect((void *)((uintptr_t)stack + 8192 & -4096), 4096, PROT_NONE) == 0);
        free(stack);
    }
}

static void reuse_for_zeros(void) {
    for (int round = 0; round < 80; round++) {
        volatile char *zeros = calloc(1, 600000);
        for (int at = round; at < 600000; at += round % 2 ? 4001 : 70001) assert(zeros[at]++ == 0);
        free((void *)zeros);
    }
}

int main(void) {
    free_with_guard_page();
    reuse_for_zeros();
    for (int at = 0; at < MANY; at++) *(blocks[at] = malloc(SIZE)) = 1; //~ origin
    for (int at = 0; at < MANY; at++) assert(*blocks[at] == 1);
    volatile char *last = blocks[MANY - 1];
    if (last[SIZE / 2]) last[0] = 2; //~ UninitCondition
    last[SIZE] = 1;                  //~ InvalidWrite
    free((void *)last);              //~ freed
    last[30000] = 1;                 //~ InvalidWrite
}
