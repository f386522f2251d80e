// Heap bytes are named through the typed pointers that lead to them.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ log: slots[3] (long*) was never written
//@ log: It is bytes 24 to 31 of that 40-byte block
//@ log: table->first->limits.upper (int) was never written
//@ log: table->entries[2].limits.lower (int) was never written
//@ log: *count (int) was never written
//@ log: It is bytes 12 to 15 of that 16-byte block: source->limits.upper (int)
#include "../use.h"

struct entry { char *key; struct { int lower, upper; } limits; };
struct table { struct entry *first, *entries; };

static void indexed(long *slots) {
    BRANCH(slots[3] > 0); //~ UninitCondition
}

static void chained(struct table *table) {
    BRANCH(table->first->limits.upper > 0);      //~ UninitCondition
    BRANCH(table->entries[2].limits.lower > 0);  //~ UninitCondition
}

static void single(int *count) {
    BRANCH(*count > 0); //~ UninitCondition
}

static void copied(struct entry *source) {
    int limit = source->limits.upper;
    BRANCH(limit > 0); //~ UninitCondition
}

int main(void) {
    indexed(fresh(5 * sizeof(long)));
    struct table *made = fresh(sizeof *made);
    made->first = fresh(sizeof(struct entry));
    made->entries = fresh(4 * sizeof(struct entry));
    chained(made);
    copied(fresh(sizeof(struct entry)));
    single(fresh(sizeof(int)));
}
