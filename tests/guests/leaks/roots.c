// Globals, mappings, thread-local storage and other threads' stacks and registers keep blocks reachable.
//@ options: --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite
//@ log: definitely lost: 0 bytes in 0 blocks
#include "../linux.h"

static void *global;
static __thread void *own;
static volatile int is_ready;

static void *hold(void *unused) {
    void *volatile local = malloc(1);
    own = malloc(2);
    __asm__ volatile("mov $3, %%edi; call malloc@PLT; mov %%rax, %%r12; movl $1, %0; 1: jmp 1b" : "=m"(is_ready));
    return local ? unused : NULL;
}

int main(void) {
    global = malloc(4);
    own = malloc(5);
    *(void **)pages(1, MAP_PRIVATE) = malloc(6);
    start(hold, NULL);
    while (!is_ready) usleep(100);
}
