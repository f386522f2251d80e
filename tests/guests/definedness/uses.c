// An undefined value is reported where it decides a branch, forms an address or goes to the kernel.
//@ build: gcc -O0 -g
//@ build: clang -O2 -g
//@ log: Use of uninitialised value of size 8
//@ log: Syscall param close(fd) contains uninitialised byte(s)
//@ status: 0
#include "../use.h"
#include <unistd.h>

static volatile int table[4];
static void nothing(void) {}
static void (*volatile targets[2])(void) = {nothing, nothing};

int main(void) {
    int *numbers = fresh(4 * sizeof *numbers); //~ origin
    BRANCH(numbers[0] > 3);                    //~ UninitCondition
    table[numbers[1] & 3] = 1;                 //~ UninitValue
    targets[numbers[2] & 1]();                 //~ UninitValue
    close(numbers[3] | 1 << 20);               //~ SyscallParam
    free(numbers);
}
