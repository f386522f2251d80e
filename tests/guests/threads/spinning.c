// A thread that spins is preempted, even if a return closes its loop.
//@ build: gcc -O1 -g -mno-red-zone
#include "../linux.h"

static volatile int stage;

static void *advance(void *unused) {
    for (int next = 1; next < 6; next += 2) {
        while (stage != next) {}
        stage++;
    }
    return unused;
}

#define SPIN_UNTIL(wanted, closing) \
    __asm__ volatile("lea 1f(%%rip), %%rax; 1: cmpl %1, %0; je 2f;" closing "; 2:" ::"m"(stage), "i"(wanted) : "rax")

int main(void) {
    pthread_t other = start(advance, NULL);
    stage = 1;
    SPIN_UNTIL(2, "jmp *%%rax");
    stage = 3;
    SPIN_UNTIL(4, "push %%rax; ret");
    stage = 5;
    SPIN_UNTIL(6, "call 3f; ud2; 3: mov %%rax, (%%rsp); ret");
    SHOW(join(other));
}
