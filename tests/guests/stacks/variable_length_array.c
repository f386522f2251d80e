// Leaving the scope of a variable-length array frees its stack, wherever the old stack pointer was kept.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
#include "../use.h"
#include <string.h>

static void fill(int length) {
    for (int round = 0; round < 2; round++) {
        char scratch[length];
        memset(scratch, 0, length);
    }
}

static void reuse(void) {
    char later[1024];
    ESCAPE(later);
    BRANCH(later[512]); //~ UninitCondition
}

int main(void) {
    fill(2048);
    reuse();
}
