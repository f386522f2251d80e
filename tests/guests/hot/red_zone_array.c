// What a hot leaf function has indexed under the stack pointer is undefined again at its next call.
//@ build: gcc -O2 -g -fno-stack-protector
//@ build: clang -O2 -g
//@ log: ERROR SUMMARY: 40 errors from 1 contexts
#include "../use.h"

static NOINLINE void leaf(unsigned written, unsigned read) {
    volatile long table[8];
    table[written % 8] = 1;
    BRANCH(table[read % 8] == 7); //~ UninitCondition
}

int main(void) {
    for (volatile unsigned i = 1; i <= 40000; i++) leaf(i, i - (i % 1000 == 0));
}
