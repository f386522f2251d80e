// A child that has its parent's memory is checked, and is not left asleep when the parent ends.
//@ log: is killed, since it cannot run without it
#include "../linux.h"
#include <sched.h>

static _Alignas(16) char stack[1 << 16];
static volatile int has_run;

static int run(void *block) {
    USE(*(int *)block); //~ UninitCondition
    has_run = 1;
    return sleep(1);
}

int main(void) {
    int *block = malloc(sizeof *block);
    clone(run, stack + sizeof stack, CLONE_VM | SIGCHLD, block);
    while (!has_run) sched_yield();
    free(block);
}
