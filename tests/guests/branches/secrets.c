// Any branch on what the program has marked as undefined is reported, since its timing leaks the secret.
//@ build: gcc -O2 -g
//@ log: ERROR SUMMARY: 1 errors
//@ log: Harmless branches on uninitialised values: 1
#include "shapes.h"

SHAPE(swapped, "cmpl $7, (%1); jne 1f; cmpb $0, 8(%1); je 1f; inc %%eax; 1:") //~ UninitCondition

#include "../requests/request.h"

int main(void) {
    struct optional *item = make(0);
    sink = swapped(item, NULL);
    REQUEST(MAKE_UNDEFINED, &item->value, sizeof item->value);
    sink = swapped(item, NULL);
    free(item);
}
