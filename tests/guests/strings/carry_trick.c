// The word-at-a-time loop of older glibc loaders is silent if the terminator precedes the undefined bytes.
#include "../use.h"
#include <string.h>

#define HAS_ZERO(text) \
    __asm__ volatile("mov %0, %%rax; add %1, %%rax; jae 1f; xor %0, %%rax; or %1, %%rax; inc %%rax; jne 1f; nop; 1:" \
                     : : "r"(*(long *)(text)), "r"(0xfefefefefefefeff) : "rax")

int main(void) {
    HAS_ZERO(memcpy(fresh(8), "ab", 3));
    HAS_ZERO(memcpy(fresh(8), "ab", 2)); //~ UninitCondition
}
