// Registers that the processor model does not advertise survive a handler, with their shadows.
//@ build: gcc -O1 -g -march=x86-64-v4
//@ options: --cpu=x86-64
//@ stdout: the handler started with 0
//@ stdout: 7 7 1234
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile int first_mask = -1;

static void clobber(int number) {
    asm volatile("kmovd %%k3, %0; vzeroall; vpxord %%zmm25, %%zmm25, %%zmm25; kxord %%k3, %%k3, %%k3" : "=r"(first_mask));
}

int main(void) {
    volatile int *cells = malloc(64), low[16], high[16], mask; //~ origin
    for (int lane = 0; lane < 15; lane++) cells[lane] = 7;
    signal(SIGUSR1, clobber);
    long call = SYS_kill;
    asm volatile("vmovups (%[cells]), %%zmm2; vmovaps %%zmm2, %%zmm25; kmovd %[bits], %%k3; syscall;"
                 "vmovups %%zmm2, %[low]; vmovups %%zmm25, %[high]; kmovd %%k3, %[mask]"
                 : "+a"(call), [low] "=m"(low), [high] "=m"(high), [mask] "=m"(mask)
                 : "D"(getpid()), "S"(SIGUSR1), [cells] "r"(cells), [bits] "r"(1234)
                 : "rcx", "r11", "xmm2", "xmm25", "k3", "memory");
    printf("the handler started with %d\n%d %d %d\n", first_mask, low[14], high[14], mask);
    if (high[15] == 7) abort(); //~ UninitCondition
    free((void *)cells);
}
