// Copying undefined bytes is silent, by any route, and the copy is as undefined as they were.
//@ build: gcc -O0 -g
//@ build: clang -O2 -g -march=x86-64-v3
//@ needs-cpu: avx2
#include "../use.h"
#include <string.h>

struct record { char tag; double weight; long spare[9]; };

static NOINLINE struct record by_value(struct record record) { return record; }

int main(void) {
    struct record *first = fresh(sizeof *first), last; //~ origin
    first->tag = 'a';
    struct record second = by_value(*first);
    volatile size_t size = sizeof last;
    memcpy(&last, &second, size);
    ESCAPE(&last);
    BRANCH(last.tag == 'a');
    BRANCH(last.weight > 1);  //~ UninitCondition
    BRANCH(last.spare[8]);    //~ UninitCondition
    free(first);
}
