// The four kinds of leak. A cycle is one definite loss, and an undefined word is no pointer.
//@ options: --leak-check=full --show-leak-kinds=all
//@ log: 48 (16 direct, 32 indirect) bytes in 1 blocks are definitely lost
//@ log: definitely lost: 116 bytes in 2 blocks
//@ log: indirectly lost: 32 bytes in 1 blocks
//@ log: possibly lost: 64 bytes in 1 blocks
//@ log: still reachable: 8 bytes in 1 blocks
//@ log: ERROR SUMMARY: 3 errors from 3 contexts
#include "../use.h"

static char *interior;
static void **kept;

static NOINLINE void allocate(void) {
    void **first = malloc(16);  //~ Leak_DefinitelyLost
    void **second = malloc(32); //~ Leak_IndirectlyLost
    *first = second, *second = first;
    interior = (char *)malloc(64) + 20; //~ Leak_PossiblyLost
    kept = malloc(8);                   //~ Leak_StillReachable
    *kept = malloc(100);                //~ Leak_DefinitelyLost
    size_t unset;
    __asm__("xor %1, %0; xor %2, %0" : "+m"(*kept) : "r"(unset), "r"(*(volatile size_t *)&unset));
}

int main(void) { allocate(); }
