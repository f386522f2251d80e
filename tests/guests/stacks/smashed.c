// A smashed stack gives a short trace, and the jump to nowhere is reported. The smashing itself is
// left to `bounds/return_address.c`.
//@ build: gcc -O0 -g -fno-stack-protector
//@ options: --bounds=no
//@ status: signal 11
//@ log: Jump to the invalid address stated on the next line
//@ log: at 0x41414141: ???
//@ not-log: main (
//@ elsewhere: InvalidJump
#include "../use.h"

static void smash(void) {
    long *frame = __builtin_frame_address(0);
    for (int i = 0; i < 8; i++)
        frame[i] = 0x41414141;
    ((volatile char *)fresh(1))[1] = 0; //~ InvalidWrite
}

int main(void) { smash(); }
