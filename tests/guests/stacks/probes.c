// Probes of new pages of stack are silent. Only in the JVM's own code may they lie below the stack pointer.
//@ build: gcc -O1 -g -fstack-check
//@ build: clang -O1 -g -fstack-clash-protection
#include "../use.h"

NOINLINE static void roomy(void) {
    char buffer[10000];
    ESCAPE(buffer);
    free(fresh(1));
}

int main(void) {
    roomy();
    __asm__ volatile("mov %%eax, -0x14000(%%rsp)" : : : "memory"); //~ InvalidWrite
}
