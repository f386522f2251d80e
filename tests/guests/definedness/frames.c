// A new frame is undefined whatever an earlier call left there, and a dead one is unaddressable.
//@ build: gcc -O0 -g -w
//@ build: gcc -O2 -g -w
//@ log: bytes below stack pointer
#include "../use.h"
#include <string.h>

static int *volatile escaped;

static NOINLINE void fill(void) {
    int numbers[100];
    memset(numbers, 1, sizeof numbers);
    escaped = numbers;
    ESCAPE(numbers);
}

static NOINLINE void reuse(void) { //~ origin
    int numbers[100];
    ESCAPE(numbers);
    BRANCH(numbers[50]); //~ UninitCondition
}

int main(void) {
    fill();
    reuse();
    BRANCH(*escaped); //~ InvalidRead
}
