// A variable-length array is new in each call, also where no call or branch lies between its start and end.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ build: clang -O2 -g
#include "../use.h"

static volatile char table[4];

static NOINLINE void look_up(int length, int written) {
    char items[length];
    items[written] = 1;
    ESCAPE(items);
    table[items[0] & 3] = 1; //~ UninitValue
}

static volatile int length = 300, second = 1;

int main(void) {
    look_up(length, !second);
    look_up(length, second);
}
