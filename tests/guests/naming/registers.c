// Optimised values are named in registers and pieces, and their undefined bits are their own.
//@ build: gcc -O2 -g
//@ build: clang -O2 -g
//@ log: range.end (int) holds an uninitialised value; undefined bits: 0xffffffff
//@ log: It is bytes 4 to 7 of that 8-byte block
//@ log: bytes.third (unsigned char) holds an uninitialised value; undefined bits: 0xff
//@ log: budget (long*) holds an uninitialised value
//@ log: one->end (int) was never written
//@ not-log: start
//@ not-log: sample.tick
//@ not-log: other->
//@ not-log: far->
//@ not-log: ranges[1]
#include <unistd.h>
#include "../use.h"

struct range { int start, end; };
struct bytes { unsigned char first, second, third, fourth; };
volatile int sink;

NOINLINE void by_halves(struct range range) {
    BRANCH(range.end); //~ UninitCondition
}

NOINLINE void by_bytes(struct bytes bytes) {
    BRANCH(bytes.third == 9); //~ UninitCondition
}

struct sample { unsigned tick; float level; };

NOINLINE void after_call(struct sample sample) {
    if (getpid() && sample.level > 6) getppid(); //~ UninitCondition
}

NOINLINE void computed(long *spent, long limit) {
    long budget = limit * 3 - *spent;
    ESCAPE(budget);
    BRANCH(budget > 100); //~ UninitCondition
    ESCAPE(budget);
}

// Both blocks are from one call of malloc, so their bits have one origin.
NOINLINE void siblings(struct range *one, struct range *other) {
    BRANCH(({ int late = *(volatile int *)&one->end; sink = *(volatile int *)&other->end; late; })); //~ UninitCondition
}

struct pair { struct range *near, *far; };

NOINLINE int near_end(struct pair *pair) {
    int end = *(volatile int *)&pair->near->end;
    sink = *(volatile int *)&pair->far->end;
    return end;
}

int main(int one, char **arguments) {
    by_halves(*(struct range *)fresh(sizeof(struct range)));
    by_bytes(*(struct bytes *)fresh(sizeof(struct bytes)));
    after_call(*(struct sample *)fresh(sizeof(struct sample)));
    computed(fresh(sizeof(long)), one);
    struct range *ranges[8];
    for (int at = 0; at <= one; at++)
        ranges[at] = fresh(sizeof **ranges);
    siblings(ranges[0], ranges[1]);
    struct pair pair = {ranges[0], ranges[1]};
    ESCAPE(&pair);
    BRANCH(near_end(&pair)); //~ UninitCondition
    ESCAPE(&pair);
}
