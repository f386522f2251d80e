// The dynamic loader's vector loops may read around a string, but not past a block that has no terminator.
//@ build: gcc -O2 -g
//@ options: -s
//@ log: used_suppression: * 1 dynamic-loader-reads-around-string
#include "../use.h"
#include <string.h>

/* Makes this file count as a loader. */
static __attribute__((used)) void _rtld_global_ro(void) {}

#define READ_AHEAD(text) __asm__ volatile("movdqa 16(%0), %%xmm0" : : "r"(text) : "xmm0", "memory")

int main(void) {
    char *text = memcpy(fresh(3), "ab", 3);
    READ_AHEAD(text);
    __asm__ volatile("mov 16(%0), %%rax" : : "r"(text) : "rax"); //~ InvalidRead
    text[2] = 'c';
    READ_AHEAD(text); //~ InvalidRead
    free(text);
}
