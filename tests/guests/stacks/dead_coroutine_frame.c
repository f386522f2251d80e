// A returned function's local is dead on a coroutine's stack too. Neighbours below the stack are
// not, and nor is a canary inside it, or the next use of its memory.
//@ build: gcc -O0 -g
//@ build: clang -O2 -g
//@ options: --freelist-vol=0
//@ status: 0
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include "../use.h"

enum { SIZE = 1 << 16 };
static struct task { volatile long neighbour; char stack[SIZE]; } *task;
static ucontext_t caller, coroutine;

static NOINLINE volatile char *dead_local(void) {
    char bytes[512], *escaped = memset(bytes, 1, sizeof bytes);
    __asm__ volatile("" : "+r"(escaped) : : "memory");
    return escaped;
}

static void run(void) {
    task->neighbour = 1;
    BRANCH(strlen(task->stack) == 6);
    *dead_local() = 2; //~ InvalidWrite
}

static void handle(int signal) { ((volatile char *)task)[100] = 1; }

int main(void) {
    task = malloc(sizeof *task);
    strcpy(task->stack, "canary");
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = task->stack, .ss_size = SIZE};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, run, 0);
    swapcontext(&caller, &coroutine);

    struct task *old = task;
    free(task);
    task = fresh(sizeof *task);
    sigaltstack(&(stack_t){.ss_sp = task->stack + SIZE / 2, .ss_size = SIZE / 2}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    ESCAPE(&old);
    return task != old;
}
