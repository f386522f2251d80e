// Linked statically, only the program's own blocks are listed. A stale register hides no leak, and
// musl's allocator is found although nothing links malloc itself in.
//@ build: gcc -O0 -g -static
//@ build: musl-gcc -O0 -g -static
//@ options: --leak-check=full --show-leak-kinds=all
//@ log: definitely lost: 64 bytes in 1 blocks
#include <stdlib.h>

static void lose(void) {
    void *block = aligned_alloc(64, 64); //~ Leak_DefinitelyLost
    __asm__ volatile("mov %0, %%r10" : : "r"(block) : "r10");
}

int main(void) { lose(); }
