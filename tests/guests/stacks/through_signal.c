// A stack goes on through a signal frame, on another stack too.
//@ build: gcc -O1 -g
//@ build: musl-gcc -O1 -g
//@ log: by 0x*: interrupted (through_signal.c:17)
//@ log: by 0x*: main (through_signal.c:25)
#include "../use.h"
#include <signal.h>

static char other_stack[1 << 16];

static void handler(int signal) {
    ((volatile char *)fresh(1))[1] = 0; //~ InvalidWrite
    _Exit(0);
}

NOINLINE static void interrupted(void) {
    __asm__ volatile("ud2");
}

int main(void) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGILL, &action, NULL);

    interrupted();
    return 1;
}
