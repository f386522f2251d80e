// A difference that outlasts a system call is reported only if it is used, with the branch's stack and name.
//@ build: gcc -O2 -g
//@ build: clang -O2 -g
//@ log: Which way it went came to matter
//@ log: ERROR SUMMARY: 4 errors from 4 contexts
//@ status: 0
#include "shapes.h"
#include <unistd.h>

static NOINLINE long decide(struct optional *item) {
    long result;
    __asm__ volatile("xor %k0, %k0; cmpl $7, (%1); jne 1f; inc %k0; 1:" : "=&r"(result) : "r"(item)); //~ UninitCondition
    ESCAPE(getppid());
    return result;
}

int main(void) {
    struct optional *item = make(0);
    volatile char table[2] = {0};
    ESCAPE(decide(item));
    sink = decide(item);
    BRANCH(decide(item) && getpid());
    ESCAPE(table[decide(item)]);
    close(-2 + decide(item));
    free(item);
}
