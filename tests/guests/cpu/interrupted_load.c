// A `rep lods` that faults has left the last element before the fault in the accumulator.
//@ build: gcc -O1 -g
//@ stdout: 42, 10 left
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    printf("%lld, %lld left\n", registers[REG_RAX], registers[REG_RCX]);
    exit(0);
}

int main(void) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    pages[4095] = 42;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    __asm__ volatile("rep lodsb" ::"S"(pages + 4076), "c"(30L), "a"(0L) : "memory");
}
