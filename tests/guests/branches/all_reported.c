// On request, a harmless branch is reported like any other.
//@ build: gcc -O2 -g
//@ options: --harmless-branches=report
//@ not-log: Harmless
#include "shapes.h"

SHAPE(swapped, "cmpl $7, (%1); jne 1f; cmpb $0, 8(%1); je 1f; inc %%eax; 1:") //~ UninitCondition

int main(void) {
    struct optional *item = make(0);
    sink = swapped(item, NULL);
    free(item);
}
