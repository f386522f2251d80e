// What is remembered of calls and stores that fit hides no overrun, in the same frame or in its successor.
//@ build: gcc -O2 -g -w -fno-builtin -fno-stack-protector
//@ build: clang -O2 -g -w -fno-builtin -fno-stack-protector
//@ log: is 0 bytes after wide (char[44]), declared at after_many_that_fit.c:*
//@ log: is 0 bytes after narrow (char[36]), declared at after_many_that_fit.c:*
//@ log: is the return address of own_frame
#include "../use.h"
#include <setjmp.h>
#include <string.h>

static jmp_buf way_out;
static volatile long forty_four = 44;

static NOINLINE void clear(char *start, long length) {
    memset(start, 0, length); //~ InvalidWrite
    ESCAPE(start);
}

// Both arrays start at the same height above `clear`.
static NOINLINE void with_wide(long length) {
    char wide[44];
    clear(wide, length);
    ESCAPE(wide);
}

static NOINLINE void with_narrow(long length) {
    char narrow[36];
    clear(narrow, length);
    ESCAPE(narrow);
}

static NOINLINE void own_frame(void) {
    char line[16];
    long distance = (char *)__builtin_frame_address(0) + 8 - line;
    for (long round = 0; round <= 300000; round++) {
        volatile char *at = line + (round % 16 | -(round == 300000) & distance);
        __asm__("" : "+r"(at));
        *at = 1; //~ InvalidWrite
    }
    longjmp(way_out, 1);
}

int main(void) {
    for (int round = 0; round < 5000; round++) with_wide(forty_four);
    with_narrow(forty_four);
    with_wide(forty_four + 1);
    if (!setjmp(way_out)) own_frame();
}
