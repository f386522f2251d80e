// A way not taken that loops, faults, wanders or asks the host ends in a report, and leaves no trace.
//@ build: gcc -O2 -g -mno-red-zone
//@ stdout: 0 0
#include "shapes.h"
#include <sys/mman.h>

SHAPE(spins, "cmpl $7, (%1); jne 2f; 1: jmp 1b; 2:") //~ UninitCondition
SHAPE(retests, "1: cmpl $7, (%1); je 1b") //~ UninitCondition
SHAPE(counts, "cmpl $7, (%1); jne 2f; 1: incq (%2); jmp 1b; 2:") //~ UninitCondition
SHAPE(recurses, "cmpl $7, (%1); jne 2f; 1: call 1b; 2:") //~ UninitCondition
SHAPE(faults, "cmpl $7, (%1); jne 1f; mov (%%rax), %%ecx; 1:") //~ UninitCondition
SHAPE(overruns, "cmpl $7, (%1); jne 1f; mov 12(%1), %%ecx; 1:") //~ UninitCondition
SHAPE(jumps_away, "cmpl $7, (%1); jne 1f; jmp *%%rax; 1:") //~ UninitCondition
SHAPE(traps, "cmpl $7, (%1); jne 1f; ud2; 1:") //~ UninitCondition
SHAPE(exits, "cmpl $7, (%1); jne 1f; mov $231, %%eax; syscall; 1:") //~ UninitCondition
SHAPE(reads_clock, "cmpl $7, (%1); jne 1f; rdtsc; xor %%eax, %%eax; 1:") //~ UninitCondition
SHAPE(fills_all, "cmpl $7, (%1); jne 1f; mov %2, %1; dec %%rax; mov %%rax, %%rcx; rep stosb; 1:") //~ UninitCondition
SHAPE(rounds_up, "cmpl $7, (%1); jne 1f; push $0x5f80; ldmxcsr (%%rsp); pop %%rcx; 1:") //~ UninitCondition

int main(void) {
    long (*shapes[])(struct optional *, long *) = {spins, retests, counts, recurses, faults, overruns, jumps_away,
                                                   traps, exits, reads_clock, fills_all, rounds_up};
    struct optional *item = make(0);
    long *memory = calloc(1, 8), *shared = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++)
        for (int round = 0; round < 200; round++) shapes[shape](item, round % 2 ? shared : memory);
    printf("%ld %d\n", *memory | *shared, __builtin_ia32_stmxcsr() >> 13);
    free(item), free(memory);
}
