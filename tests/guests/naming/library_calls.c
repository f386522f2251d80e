// A value that a library tests is named as the program passed it.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ log: reading->level (int) was never written
//@ log: count (int) was never written
//@ log: size (size_t) holds an uninitialised value
//@ not-log: unused
#include <stdio.h>
#include <unistd.h>
#include "../use.h"

struct reading { int level, unused; };

int main(void) {
    struct reading *reading = fresh(sizeof *reading);
    int count;
    ESCAPE(&count);
    size_t size = reading->level & 8;
    free(malloc(size));                  //~ UninitCondition
    lseek(-1, 0, reading->level);        //~ SyscallParam
    char text[32];
    snprintf(text, sizeof text, "%d", count); //~ UninitCondition, UninitValue
}
