// The word-at-a-time loop of older glibc loaders is silent if the terminator precedes the undefined bytes.
//@ build: gcc -O2 -g
//@ options: -s
//@ log: used_suppression: * 1 dynamic-loader-zero-byte-test
//@ log: (suppressed: 1 from 1)
#include "../use.h"
#include <string.h>

/* Makes this file count as a loader. */
static __attribute__((used)) void _rtld_global_ro(void) {}

#define HAS_ZERO(text) \
    __asm__ volatile("mov %1, %%rax; add %2, %%rax; jae 1f; xor %1, %%rax; or %2, %%rax; inc %%rax; jne 1f; incl %0; 1:" \
                     : "+m"(branches_taken) : "r"(*(long *)(text)), "r"(0xfefefefefefefeff) : "rax")

int main(void) {
    HAS_ZERO(memcpy(fresh(8), "ab", 3));
    HAS_ZERO(memcpy(fresh(8), "ab", 2)); //~ UninitCondition
}
