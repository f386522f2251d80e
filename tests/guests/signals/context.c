// A handler sees the faulting state and can edit it, and shadows survive the round trip.
#include "../linux.h"
#include <ucontext.h>

static void skip(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    if (signal != SIGILL || info->si_addr != (void *)machine->gregs[REG_RIP]) abort();
    machine->gregs[REG_RIP] += 2;
    machine->gregs[REG_RBX] += machine->fpregs->_xmm[3].element[0];
    asm volatile("pxor %%xmm4, %%xmm4" ::: "xmm4");
}

int main(void) {
    handle(SIGILL, skip, 0);
    long *fresh = malloc(sizeof *fresh), sum = 2, in_register, in_vector;
    asm volatile("movq %3, %%xmm3; movq (%4), %%xmm4; mov (%4), %%r12; ud2; mov %%r12, %1; movq %%xmm4, %2"
                 : "+b"(sum), "=m"(in_register), "=m"(in_vector) : "r"(40L), "r"(fresh) : "r12", "xmm3", "xmm4");
    if (sum != 42) abort();
    USE(in_register); //~ UninitCondition
    USE(in_vector);   //~ UninitCondition
}
