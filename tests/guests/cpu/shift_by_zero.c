// A shift or a rotation by zero keeps the flags that came before it.
//@ build: gcc -O2 -g
//@ stdout: 100000 100000
#include <stdio.h>

int main(void) {
    volatile int count = 0;
    long carries = 0, zeros = 0;
    for (int turn = 0; turn < 100000; turn++) {
        unsigned char carry, zero;
        unsigned value = 2, top = 0x80000000;
        __asm__("stc; rorl %%cl, %1; setc %0" : "=q"(carry), "+r"(value) : "c"(count) : "cc");
        __asm__("shll $1, %2; shll %%cl, %1; setz %0" : "=q"(zero), "+r"(value), "+r"(top) : "c"(count) : "cc");
        carries += carry;
        zeros += zero;
    }
    printf("%ld %ld\n", carries, zeros);
}
