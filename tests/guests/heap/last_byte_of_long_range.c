// One byte too many is found at the end of a long range, whatever its length and alignment.
//@ build: gcc -O0 -g -fno-builtin
//@ log: ERROR SUMMARY: 128 errors from 2 contexts
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    int zeros = open("/dev/zero", O_RDONLY);
    for (size_t size = 96; size < 104; size++)
        for (size_t skip = 0; skip < 8; skip++) {
            char *block = malloc(skip + size);
            memset(block + skip, 0, size + 1);   //~ InvalidWrite
            read(zeros, block + skip, size + 1); //~ SyscallParam
            free(block);
        }
}
