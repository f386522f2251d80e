// A search for changes lists a record once more when its last block has gone. A search can have its own heuristics.
//@ options: --leak-check=no --show-leak-kinds=reachable
//@ log: 0 (-40) bytes in 0 (-1) blocks are still reachable in loss record 1 of 2
//@ log: possibly lost: 32 bytes in 1 blocks
#include <stdlib.h>

#include "request.h"

static void *volatile kept;
static long *volatile counted;

static void prepare(void) {
    kept = malloc(40);    //~ Leak_StillReachable, Leak_StillReachable
    counted = malloc(32); //~ Leak_StillReachable
    *counted++ = 24;
}

int main(void) {
    prepare();
    REQUEST(0x4d430006, 0, 0);
    free(kept);
    REQUEST(0x4d430006, 0, 2);
    REQUEST(0x4d430006, 0, 2);
    REQUEST(0x1202, "leak_check summary heuristics none");
}
