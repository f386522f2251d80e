// Probes of the pages below the stack pointer are deliberate.
//@ build: gcc -O1 -g -fstack-check
#include "../use.h"

NOINLINE static void roomy(void) {
    char buffer[10000];
    ESCAPE(buffer);
    free(fresh(1));
}

int main(void) {
    roomy();
    __asm__ volatile("mov %%eax, -0x14000(%%rsp)" : : : "memory");
}
