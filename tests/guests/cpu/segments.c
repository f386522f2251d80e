// Selectors can be loaded and read back, and far transfers to the program's own segment go through.
//@ build: gcc -O1 -g -mno-red-zone
#include <stdio.h>

int main(void) {
    unsigned long code, data, rights = 0, steps = 0;
    __asm__ volatile("mov %%cs, %0; mov %%ss, %1; mov %k1, %%es; mov %%es, %1; lar %k1, %k2" : "=r"(code), "=r"(data), "+r"(rights));
    __asm__ volatile("push %1; lea 1f(%%rip), %%rax; push %%rax; lretq; ud2; 1: inc %0;"
                     "mov %%rsp, %%rax; push %2; push %%rax; pushf; push %1; lea 2f(%%rip), %%rax; push %%rax; iretq; ud2; 2: inc %0"
                     : "+&r"(steps) : "r"(code), "r"(data) : "rax");
    printf("%lx %lx %lx %lu\n", code, data, rights & 0xf0ff00, steps);
}
