// Arguments that the allocation functions must not be given.
//@ build: gcc -O0 -g -w -fno-builtin
//@ log: Argument 'size' of function malloc has a fishy (possibly negative) value: -5
//@ log: Invalid alignment value: 24 (should be power of 2)
//@ log: is 3 bytes inside a block of size 8 alloc'd
//@ log: is 0 bytes inside data symbol "global"
//@ log: is on thread 1's stack
//@ status: 0
#include <malloc.h>
#include <stdlib.h>

int global;

int main(void) {
    int local;
    char *block = malloc(8);
    free(block + 3);       //~ InvalidFree
    free(&global);         //~ InvalidFree
    realloc(&local, 4);    //~ InvalidFree
    malloc(-5);            //~ FishyValue
    free(memalign(24, 8)); //~ InvalidAlignment
    realloc(block, 0);     //~ ReallocSizeZero
}
