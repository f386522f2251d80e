// With no symbols, the library's own vector code runs, over strings that undefined bytes follow.
//@ build: gcc -O1 -fno-builtin -static -s
//@ build: musl-gcc -O1 -fno-builtin -static -s
//@ log: The heap was not checked
//@ not-log: no leaks are possible
#include "../use.h"
#include <stdio.h>
#include <string.h>

static NOINLINE long search(int length, int offset) {
    char buffer[400], copy[400], *text = buffer + offset;
    for (int at = 0; at < length; at++) text[at] = 'a' + at % 23;
    text[length] = 0;
    strcpy(copy, text);
    char *last = strrchr(text, 'b');
    return strlen(text) + !strchr(text, 'z') + (last ? last - text : 0) + !strcmp(text, copy) + strspn(text, "abc")
           + !strstr(text, "wab") + snprintf(copy, sizeof copy, "%s", text);
}

int main(void) {
    long sum = 0;
    for (int length = 0; length < 300; length++) sum += search(length, length * 7 % 64);
    printf("%ld\n", sum);
}
