// The guest's printf into the log, with more arguments than fit in registers.
//@ status: 0
//@ log: ** -7 00ff [ab   ] 18446744073709551615 x 0x10 100% +5 abc
//@ log: ** in two parts
//@ log: main (printing.c:23)
#include "request.h"

static long say(long request, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    long printed = REQUEST(request, format, &arguments);
    va_end(arguments);
    return printed;
}

int main(void) {
    say(PRINTF, "%d %04x [%-*s] %lu %c %p 100%% %+d %.3s\n", -7, 255, 5, "ab", -1L, 'x', 16L, 5, "abcdef");
    EXPECT(say(PRINTF, "in %s", "two") == 6);
    say(PRINTF, " parts\n");

    // A stack follows this one.

    say(PRINTF_BACKTRACE, "here\n");
}
