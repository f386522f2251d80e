// A register and its copy cancel out, until either of them is written again.
//@ build: gcc -O1 -g
#include "../use.h"

#define AFTER_COPY(between)                                                                         \
    ({                                                                                              \
        int low;                                                                                    \
        __asm__ volatile("movdqu (%1), %%xmm1; movdqa %%xmm1, %%xmm2; jmp 1f; 1:" between           \
                         "pxor %%xmm1, %%xmm2; movd %%xmm2, %0"                                     \
                         : "=r"(low) : "r"(unset) : "xmm1", "xmm2", "memory");                      \
        low;                                                                                        \
    })

int main(void) {
    char *unset = fresh(32);
    int cancelled = AFTER_COPY(""), source = AFTER_COPY("movdqu 16(%1), %%xmm1;");
    int copy = AFTER_COPY("movdqu 16(%1), %%xmm2;"), cleared = AFTER_COPY("pxor %%xmm1, %%xmm1;");
    BRANCH(cancelled);
    BRANCH(source);  //~ UninitCondition
    BRANCH(copy);    //~ UninitCondition
    BRANCH(cleared); //~ UninitCondition
    free(unset);
}
