// Definedness is kept for each bit: defined bits can decide a result, and carries spread only upward.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -g
//@ log: undefined bits: 0xff00
#include "../use.h"

/* Bits 8 to 15 are undefined, and the rest are those of `known`. */
static NOINLINE unsigned partly(unsigned known) {
    unsigned *block = fresh(sizeof *block), value = (*block & 0xff00) | known;
    free(block);
    __asm__ volatile("" : "+r"(value));
    return value;
}

int main(void) {
    BRANCH(partly(1) & 0xff);
    BRANCH(partly(1) >> 16);
    BRANCH(partly(1) << 24);
    BRANCH(partly(1) == 0);
    BRANCH(partly(1 << 20) > 0xffff);
    BRANCH((partly(1) + 0x1234) & 0xff);
    BRANCH((partly(1) * 3) & 0xff);
    BRANCH((partly(1) | 0xff00) == 0xff01);
    BRANCH(partly(0) == 0);                 //~ UninitCondition
    BRANCH(partly(0) >> 15);                //~ UninitCondition
    BRANCH((partly(0) + 0x100) & 0x10000);  //~ UninitCondition
}
