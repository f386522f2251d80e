// Leak searches in mid-run, and their totals.
//@ status: 0
//@ log: 24 (+24) bytes in 1 (+1) blocks are definitely lost in new loss record
//@ not-log: 10 (+0) bytes in 1 (+0) blocks are
#include "request.h"

static void *volatile slots[3];

static void scrub_registers_and_stack(void) {
    free(malloc(1));
    volatile char pad[512] = {0};
}

int main(void) {
    slots[0] = malloc(10); //~ Leak_DefinitelyLost
    slots[1] = malloc(24); //~ Leak_DefinitelyLost
    slots[2] = malloc(7);
    slots[0] = NULL;
    scrub_registers_and_stack();
    REQUEST(LEAK_CHECK, 0, 0);
    slots[1] = NULL;
    REQUEST(LEAK_CHECK, 0, 1);

    long lost, dubious, reachable, suppressed;
    REQUEST(COUNT_LEAKS, &lost, &dubious, &reachable, &suppressed);
    EXPECT(lost == 34 && dubious == 0 && reachable == 7 && suppressed == 0);
    REQUEST(COUNT_LEAK_BLOCKS, &lost, &dubious, &reachable, &suppressed);
    EXPECT(lost == 2 && reachable == 1);
    EXPECT(REQUEST(MONITOR, "leak_check summary") == 0);
}
