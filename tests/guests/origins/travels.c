// An origin and its offset survive arithmetic, copies, `realloc` and the end of their block or frame.
//@ build: gcc -O0 -g
//@ build: clang -O2 -g
//@ log: It is bytes 8 to 11 of that 12-byte block
//@ log: It is bytes 20 to 23 of that 40-byte block
//@ log: Uninitialised value was created by a stack allocation
#include "../use.h"
#include <string.h>

static int saved;

static NOINLINE void save_local(void) { //~ origin
    int local[4];
    ESCAPE(local);
    saved = local[2];
}

int main(void) {
    volatile size_t size = 12;
    int *first = malloc(size), copy[3]; //~ origin
    ESCAPE(first);
    memcpy(copy, first, size);
    ESCAPE(copy);
    first = realloc(first, 40); //~ origin
    ESCAPE(first);
    BRANCH(first[5]); //~ UninitCondition
    free(first);
    BRANCH(copy[2] * 3 + 1 > 10); //~ UninitCondition
    save_local();
    ESCAPE(&saved);
    BRANCH(saved); //~ UninitCondition
}
