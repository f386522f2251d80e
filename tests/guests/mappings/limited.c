// A limit on the address space makes allocations and mappings fail.
#include "../linux.h"

int main(void) {
    setrlimit(RLIMIT_AS, &(struct rlimit){500 << 20, 500 << 20});
    SHOW(malloc(600 << 20) == NULL);
    SHOW(pages(150000, MAP_PRIVATE) == MAP_FAILED);
    for (int round = 0; round < 3; round++) {
        void *block = malloc(300 << 20);
        SHOW(block != NULL);
        free(block);
    }
}
