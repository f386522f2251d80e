// An optimised function that keeps all it has in its frame is not taken for an unoptimised one.
//@ build: gcc -O2 -g
//@ build: gcc -O2 -g -fno-omit-frame-pointer
//@ build: clang -O2 -g
#include "../use.h"

static NOINLINE long empty(void) {
    int *value = fresh(sizeof *value);
    long both = (unsigned)*value;
    free(value);
    __asm__("" : "+r"(both));
    return both;
}

int main(void) {
    volatile union { long both; struct { int value; char present; }; } optional = {empty()};
    if (optional.value > 3 && optional.present) abort();
}
