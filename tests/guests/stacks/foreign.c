// Frames are undefined on a stack that was zeros before, and stores that leave it are seen in hot code.
//@ build: gcc -O0 -g
//@ build: gcc -O1 -g
//@ build: clang -O2 -g
//@ log: ERROR SUMMARY: 13 errors from
#include "../use.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { SIZE = 1 << 16 };
static ucontext_t caller, task;
static volatile int sink, length = 3000;

static NOINLINE void first_frame(void) {
    int steps[2];
    ESCAPE(steps);
    if (steps[1]) sink++; //~ UninitCondition
}

static NOINLINE void deep_frame(int depth) {
    int steps[300];
    ESCAPE(steps);
    if (depth) deep_frame(depth - 1);
    else if (steps[7]) sink++; //~ UninitCondition
    ESCAPE(steps);
}

static NOINLINE void dynamic_frame(void) {
    int steps[length];
    steps[0] = 0;
    ESCAPE(steps);
    if (steps[0]) sink++;
    if (steps[1]) sink++; //~ UninitCondition
}

static void frames(void) {
    first_frame();
    deep_frame(5);
    dynamic_frame();
}

static char *stack;

/* Stores at `target`, by a constant offset from the stack pointer. */
static NOINLINE void poke(char *target) {
    __asm__ volatile("mov %%rsp, %%rbx; lea -4096(%0), %%rsp; movq $1, 4096(%%rsp); mov %%rbx, %%rsp" : : "r"(target) : "rbx", "memory"); //~ InvalidWrite
}

static void pokes(void) {
    for (int round = 0; round < 100000; round++) poke(stack + SIZE - 2048);
    poke(stack + SIZE + 8);
}

static void run(void (*function)(void), char *memory) {
    getcontext(&task);
    task.uc_stack = (stack_t){.ss_sp = stack = memory, .ss_size = SIZE};
    task.uc_link = &caller;
    makecontext(&task, function, 0);
    swapcontext(&caller, &task);
}

int main(void) {
    static char global[SIZE];
    char local[SIZE] = {0}, *block = calloc(1, SIZE);
    run(frames, mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    run(frames, block);
    run(frames, global);
    run(pokes, block);
    run(frames, local);
    free(block);
}
