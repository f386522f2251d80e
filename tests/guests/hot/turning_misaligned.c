// Hot copies of undefined bytes keep their origins when their addresses stop being aligned.
//@ build: gcc -O2 -g
//@ log: ERROR SUMMARY: 1 errors from 1 contexts
#include "../use.h"

static NOINLINE void copy(char *to, const char *from) {
    __asm__ volatile("mov (%1), %%rax; mov %%rax, (%0)" : : "r"(to), "r"(from) : "rax", "memory");
}

int main(void) {
    char *first = malloc(40), *target = calloc(1, 32);
    char *second = malloc(72); //~ origin
    for (int i = 0; i < 60000; i++) {
        int is_late = i >= 59000;
        copy(target + 3 * is_late, is_late ? second + 1 : first);
    }
    BRANCH(target[10]); //~ UninitCondition
    free(first), free(second), free(target);
}
