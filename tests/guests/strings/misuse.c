// String functions report the bytes that they depend on, and buffers that overlap.
//@ build: gcc -O0 -g -w -fno-builtin
//@ log: strlen (in shadowemu)
//@ log: Source and destination overlap in memcpy(
//@ status: 0
#include "../use.h"
#include <string.h>

int main(void) {
    char *full = memset(malloc(4), 'x', 4), *half = memcpy(malloc(4), "ab", 2), text[16] = "overlapping";
    ESCAPE(strnlen(full, 4));
    ESCAPE(strlen(full)); //~ InvalidRead
    strcpy(full, "four"); //~ InvalidWrite
    ESCAPE(memcmp(half, "acdc", 4));
    ESCAPE(memcmp(half, "abba", 4)); //~ UninitCondition
    ESCAPE(memchr(half, 'b', 4));
    ESCAPE(memchr(half, 'c', 4)); //~ UninitCondition
    memmove(text + 1, text, 8);
    memcpy(text + 1, text, 8); //~ Overlap
    strcpy(text, text + 2); //~ Overlap
}
