// A reused thread stack is undefined again, and the report names the thread.
//@ log: Thread 2
#include "../linux.h"

static void *body(void *writes) {
    int local[64];
    if (writes) local[9] = 1;
    USE(local[9]); //~ UninitCondition
    return NULL;
}

int main(void) {
    join(start(body, "yes"));
    join(start(body, NULL));
}
