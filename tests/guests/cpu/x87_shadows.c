// Undefined bits and their origins pass through the x87's and MMX's registers, and only a branch reports them.
//@ build: gcc -O1 -g
//@ log: created by a heap allocation
#include "../use.h"
#include <string.h>

int main(void) {
    long double *unset = fresh(sizeof *unset); //~ origin
    volatile long double one = 1, sum = *unset + one;
    BRANCH(one * 3 > 2);
    BRANCH(sum > 2); //~ UninitCondition
    volatile int whole = *unset;
    BRANCH(whole); //~ UninitCondition

    // A copy and a change of sign keep each bit apart.
    memset(unset, 7, 4);
    ESCAPE(unset);
    volatile union { long double number; unsigned words[2]; } copy = {-*unset};
    BRANCH(copy.words[0] == 0x07070707);
    BRANCH(copy.words[1] == 0); //~ UninitCondition

    unsigned long lanes;
    __asm__("movq %1, %%mm2; paddw %%mm2, %%mm2; movq %%mm2, %0; emms" : "=r"(lanes) : "m"(*unset) : "mm2");
    BRANCH((unsigned)lanes == 0x0e0e0e0e);
    BRANCH(lanes >> 48); //~ UninitCondition
    free(unset);
}
