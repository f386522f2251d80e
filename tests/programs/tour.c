// Does one of each thing that a recording holds, and prints what came of it.
#include "freestanding.h"

static volatile uint64_t counter, finished, landed;

static void race(void) {
    for (int round = 0; round < 50000; round++) counter = counter * 3 + round;
    __sync_fetch_and_add(&finished, 1);
}

static void on_alarm(int signal) { landed = counter | 1; }

void return_from_signal(void);
__asm__(".pushsection .text; return_from_signal: mov $15, %eax; syscall; .popsection");

int start(long *stack) {
    if (stack[0] > 1) return say("after exec\n"), 7;
    uint64_t words[4] = {0};
    SYSTEM(clock_gettime, 0, (long)words);
    SYSTEM(getrandom, (long)&words[2], 8);
    show("nanoseconds", words[1]);
    show("random", words[2]);
    show("counter", __builtin_ia32_rdtsc());
    show("process", SYSTEM(getpid));

    static _Alignas(16) char stacks[2][8192];
    spawn(race, stacks[1]);
    spawn(race, stacks[1] + sizeof stacks[1]);
    while (finished < 2) SYSTEM(sched_yield);
    show("race", counter);

    SYSTEM(rt_sigaction, 14, (long)(long[4]){(long)on_alarm, 0x4000000, (long)return_from_signal}, 0, 8);
    SYSTEM(setitimer, 0, (long)(long[4]){0, 0, 0, 2000});
    while (!landed) counter++;
    show("signal landed at", landed);

    uint64_t *shared = (uint64_t *)SYSTEM(mmap, 0, 4096, 3, 0x21, -1);
    if (SYSTEM(fork) == 0) {
        *shared = SYSTEM(getpid);
        SYSTEM(execve, stack[1], (long)(long[]){stack[1], stack[1], 0}, 0);
    }
    int status;
    SYSTEM(wait4, -1, (long)&status);
    show("child", *shared);
    show("its status", status);

    int *block = realloc(malloc(8), 24);
    show("block", (uint64_t)block);
    if (block[1] == 77) say("unlikely\n");
    free(block);
    return 3;
}
