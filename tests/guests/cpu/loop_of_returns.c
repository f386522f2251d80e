// A signal interrupts a loop that is closed only by an overwritten return address.
//@ status: signal 14
#include <unistd.h>

void spin(void);
__asm__("spin: call 1f\n nop\n 1: lea spin(%rip), %rax\n mov %rax, (%rsp)\n xor %eax, %eax\n ret");

int main(void) {
    ualarm(50000, 0);
    spin();
}
