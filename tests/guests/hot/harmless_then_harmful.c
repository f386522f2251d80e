// A branch that has been harmless many times is reported as soon as it is not.
//@ build: gcc -O2 -g
//@ log: ERROR SUMMARY: 3 errors from 3 contexts
#include "../use.h"

static int kept;

// The ways differ in a register, which is stored only if `keeps` is set.
static NOINLINE void used_later(int *unset, int keeps) {
    __asm__ volatile("xor %%eax, %%eax; cmpl $7, (%1); jne 1f; inc %%eax; 1: test %2, %2; jz 2f; mov %%eax, %0; 2: xor %%eax, %%eax" : "+m"(kept) : "r"(unset), "r"(keeps) : "rax"); //~ UninitCondition
}

// The ways store the same, as long as the two values are equal.
static NOINLINE void equal_values(int *unset, int one, int other) {
    __asm__ volatile("mov %2, %%eax; cmpl $7, (%1); jne 1f; mov %3, %%eax; 1: mov %%eax, %0; xor %%eax, %%eax" : "+m"(kept) : "r"(unset), "r"(one), "r"(other) : "rax"); //~ UninitCondition
}

// The way not taken only loads, which does no harm while the pointer is good.
static NOINLINE void other_way_loads(int *unset, int *pointer) {
    __asm__ volatile("cmpl $7, (%0); jne 1f; mov (%1), %%eax; 1: xor %%eax, %%eax" : : "r"(unset), "r"(pointer) : "rax"); //~ UninitCondition
}

int main(void) {
    int *unset = fresh(sizeof *unset), *freed = fresh(sizeof *freed), *volatile gone = freed;
    free(freed);
    for (volatile int left = 20000; left >= 0; left--) {
        used_later(unset, left == 0);
        equal_values(unset, left, left + (left == 0));
        other_way_loads(unset, left == 0 ? gone : &kept);
    }
    free(unset);
}
