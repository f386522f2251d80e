// A signal lands in the same lap of a loop without ticks, although compiled code hides the loop's other returns.
#include "../linux.h"

long laps;
void spin(void);
__asm__(".pushsection .text\n spin: call 2f\n call 1f\n nop\n 1: lea spin(%rip), %rax\n mov %rax, (%rsp)\n ret\n 2: incq laps(%rip)\n ret\n .popsection");

static void leave(int signal, siginfo_t *info, void *context) { _exit(write(1, "out\n", 4)); }

int main(void) {
    handle(SIGALRM, leave, 0);
    ualarm(2000, 0);
    spin();
}
