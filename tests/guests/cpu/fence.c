// With mfence between a store and a load, two processes never both miss the other's store.
//@ build: gcc -O2 -g
#include "../linux.h"
#include <sched.h>

enum { ROUNDS = 20000 };
struct side { _Alignas(64) volatile int round; _Alignas(64) volatile int flag[ROUNDS], saw[ROUNDS]; };

int main(void) {
    struct side *sides = mmap(NULL, 2 * sizeof *sides, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    struct side *own = &sides[!child], *other = &sides[!!child];
    for (int round = 0; round < ROUNDS; round++) {
        // Keep in step while both run, without waiting long for one that does not.
        own->round = round;
        for (int spin = 0; spin < 200 && other->round < round; spin++) {}
        own->flag[round] = 1;
        __builtin_ia32_mfence();
        own->saw[round] = other->flag[round];
    }
    if (!child) _exit(0);
    status_of(child);
    int missed = 0;
    for (int round = 0; round < ROUNDS; round++) missed += !own->saw[round] && !other->saw[round];
    SHOW(missed);
}
