// cpuid needs ECX only for some leaves, and undefined bits are reported before they reach a control word.
//@ build: gcc -O1 -g
#include "../use.h"

static unsigned features(unsigned leaf, unsigned subleaf) {
    unsigned found;
    __asm__ volatile("cpuid" : "+a"(leaf), "=b"(found), "+c"(subleaf) : : "rdx");
    return found;
}

int main(void) {
    unsigned *unset = fresh(28);
    BRANCH(features(1, *unset));
    BRANCH(features(7, *unset)); //~ UninitCondition
    unset[0] = 0x37f | (unset[0] & 0xc00), unset[1] = 0, unset[2] = 0xffff;
    __asm__ volatile("fldenv (%0); fninit" : : "r"(unset) : "memory"); //~ UninitValue
    free(unset);
}
