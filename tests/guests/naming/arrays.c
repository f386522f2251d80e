// A pointer to a record is an array only with evidence, though each block is a whole number of records.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ build: gcc -O1 -g
//@ build: gcc -O2 -g
//@ build: clang -O2 -g
//@ log: indexed[2].size (int) was never written
//@ log: alike[2].size (int) was never written
//@ not-log: message[
//@ not-log: base[
//@ not-log: length[
#include <unistd.h>
#include "../use.h"

struct head { int tag, size; };
struct brief { short tag, size; };

NOINLINE void by_index(struct head *indexed, long at) {
    BRANCH(indexed[at].size); //~ UninitCondition
}

NOINLINE void by_likeness(struct head *alike) {
    BRANCH(alike[2].size); //~ UninitCondition
}

NOINLINE void with_body(struct head *message, long at) {
    BRANCH(((int *)(message + 1))[3]);   //~ UninitCondition
    BRANCH(((long *)(message + 1))[at]); //~ UninitCondition
}

NOINLINE void extended(struct head *base) {
    BRANCH(((int *)base)[3]); //~ UninitCondition
}

// The loop's end is the header plus a multiple of its size.
NOINLINE void scanned(struct brief *message, int count) {
    for (int at = 0; at < count; at++)
        if (((unsigned *)(message + 1))[at] == 3) getpid(); //~ UninitCondition
    ESCAPE(message);
}

NOINLINE void counted(long *length) {
    BRANCH(((char *)(length + 1))[2] > 5); //~ UninitCondition
}

static struct head *with_tags(int count, int tags) {
    struct head *heads = fresh(count * sizeof *heads);
    for (int at = 0; at < tags; at++)
        heads[at].tag = 1;
    heads->size = tags == 1 ? 1 : heads->size;
    return heads;
}

int main(int one, char **arguments) {
    by_index(with_tags(3, 1), one + 1);
    by_likeness(with_tags(3, 3));
    with_body(with_tags(3, 1), one);
    extended(with_tags(2, 1));
    struct brief *brief = fresh(20);
    *brief = (struct brief){1, 1};
    scanned(brief, one + 2);
    counted(fresh(24));
}
