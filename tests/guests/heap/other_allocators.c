// jemalloc, tcmalloc and mimalloc are replaced as the C library's allocator is.
//@ build: gcc -g -Wl,--no-as-needed -ljemalloc
//@ build: gcc -g -Wl,--no-as-needed -ltcmalloc
//@ build: gcc -g -Wl,--no-as-needed -lmimalloc
//@ options: --leak-check=full
#include "../use.h"

int main(void) {
    char *block = malloc(10); //~ allocated
    BRANCH(block[0]);         //~ UninitCondition
    block[10] = 0;            //~ InvalidWrite
    free(block);              //~ freed
    BRANCH(block[0]);         //~ InvalidRead
}
