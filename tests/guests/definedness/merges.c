// Compilers merge two values under a mask with exclusive ors, in which the old bits cancel out.
//@ build: gcc -O2 -g
//@ build: clang -O2 -g
#include "../use.h"

NOINLINE unsigned merged(unsigned old, unsigned new, unsigned mask) { return (old & ~mask) | (new & mask); }

NOINLINE void set_bits(unsigned char *byte, unsigned new, unsigned mask) { *byte = (*byte & ~mask) | (new & mask); }

NOINLINE void set_digit(unsigned long *word, unsigned long digit, int shift) {
    unsigned long mask = 15ul << shift;
    *word = (*word & ~mask) | (digit << shift & mask);
}

int main(void) {
    volatile unsigned mask = 0xf0, shift = 36;
    for (int round = 0; round < 3000; round++) {
        unsigned long *words = fresh(24);
        BRANCH((merged(words[0], 0x55, mask) & 0xf0) == 0x50);
        BRANCH(merged(words[0], 0x55, mask) & 0x100); //~ UninitCondition
        BRANCH(merged(0x55, words[0], mask) & 0x10);  //~ UninitCondition
        set_bits((unsigned char *)&words[1], 0x55, mask);
        BRANCH(words[1] & 0x30);
        set_digit(&words[2], 9, shift);
        BRANCH((words[2] >> 36 & 15) == 9);
        BRANCH(words[2] >> 40 & 1); //~ UninitCondition
        free(words);
    }
}
