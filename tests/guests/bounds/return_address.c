// A hot loop and a library call run on to a return address. The function that owns it never returns.
//@ build: gcc -O2 -g1 -w -fno-builtin -fno-stack-protector
//@ build: clang -O2 -gline-tables-only -w -fno-builtin -fno-stack-protector
//@ build: gcc -O0 -g1 -w -fno-builtin -fno-stack-protector
//@ log: is the return address of render
#include <execinfo.h>
#include <setjmp.h>
#include <string.h>

#define APART __attribute__((noinline)) static
static jmp_buf way_out;

APART void by_loop(char *out, long width) {
    for (volatile char *at = out; width--;) *at++ = ' '; //~ InvalidWrite
}

APART void by_call(char *out, long width) {
    memset(out, ' ', width); //~ InvalidWrite
    __asm__ volatile("");
}

APART void render(void (*pad)(char *, long)) {
    void *line[4];
    // Copies of return addresses may be overwritten.
    for (int round = 0; round < 5000; round++) {
        if (round % 1000 == 0) backtrace(line, 4);
        pad((char *)line, sizeof line);
    }
    pad((char *)line, (char *)__builtin_frame_address(0) + 12 - (char *)line);
    longjmp(way_out, 1);
}

int main(void) {
    void (*volatile pads[])(char *, long) = {by_loop, by_call};
    if (!setjmp(way_out)) render(pads[0]);
    if (!setjmp(way_out)) render(pads[1]);
}
