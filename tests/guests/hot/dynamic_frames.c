// Frames of varying size are undefined, with their own origin, however hot the code that makes them.
//@ build: gcc -O2 -g
//@ build: clang -O2 -g
//@ log: ERROR SUMMARY: 30 errors from 1 contexts
//@ log: created by a stack allocation
#include "../use.h"
#include <alloca.h>
#include <string.h>

static NOINLINE void fill(int size) {
    char *bytes = alloca(size);
    memset(bytes, 1, size);
    ESCAPE(bytes);
}

static NOINLINE void probe(int size, int reads_unset) {
    volatile char *bytes = alloca(size);
    bytes[size / 2] = 1;
    BRANCH(bytes[reads_unset ? size - 1 : size / 2] == 7); //~ UninitCondition
}

int main(void) {
    for (int i = 1; i <= 30000; i++) {
        int size = 3 + i % 1999;
        ESCAPE(&size);
        fill(size);
        probe(size, i % 1000 == 0);
    }
}
