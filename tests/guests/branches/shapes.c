// Each way in which optimisers branch on undefined bits, first harmless and hot, then as a true bug.
//@ build: gcc -O2 -g -mno-red-zone
//@ log: ERROR SUMMARY: 11 errors from 11 contexts
//@ log: Harmless branches on uninitialised values: *
#include "shapes.h"

SHAPE(swapped, "cmpl $7, (%1); jne 1f; movzbl 8(%1), %%ecx; test %%ecx, %%ecx; je 1f; inc %%eax; 1:") //~ UninitCondition
SHAPE(nested, "cmpl $7, (%1); jne 1f; cmpl $3, 4(%1); jle 1f; cmpb $0, 8(%1); je 1f; inc %%eax; 1:") //~ UninitCondition
SHAPE(cancelled_by_move, "cmpl $7, (%1); jne 1f; mov $5, %%eax; 1: xor %%ecx, %%ecx; cmpb $0, 8(%1); cmove %%ecx, %%eax") //~ UninitCondition
SHAPE(cancelled_by_borrow, "cmpl $7, (%1); jne 1f; mov $5, %%eax; 1: cmpb $1, 8(%1); sbb %%ecx, %%ecx; or %%ecx, %%eax") //~ UninitCondition
SHAPE(correlated, "mov $1, %%ecx; cmpl $7, (%1); jne 1f; movzbl 8(%1), %%ecx; xor $1, %%ecx; xchg %%eax, %%ecx; 1: or %%ecx, %%eax") //~ UninitCondition
SHAPE(stored, "cmpl $7, (%1); jne 1f; movzbl 8(%1), %%ecx; mov %%rcx, (%2); jmp 2f; 1: movq $0, (%2); 2:") //~ UninitCondition
SHAPE(called, "cmpl $7, (%1); jne 2f; call 1f; jmp 2f; 1: movzbl 8(%1), %%eax; ret; 2:") //~ UninitCondition
SHAPE(in_vector, "pxor %%xmm1, %%xmm1; cmpl $7, (%1); jne 1f; pinsrb $9, 8(%1), %%xmm1; 1: jmp 2f; 2: pextrq $1, %%xmm1, %%rax") //~ UninitCondition
SHAPE(hoisted, "mov $300, %%ecx; cmpl $7, (%1); je 2f; 1: inc %%rax; mov %%rax, (%2); dec %%ecx; jnz 1b; jmp 3f; 2: movzbl 8(%1), %%edx; lea 1(%%rax,%%rdx), %%rax; mov %%rax, (%2); dec %%ecx; jnz 2b; 3:") //~ UninitCondition
SHAPE(spilled, "push $0; cmpl $7, (%1); jne 1f; incq (%%rsp); 1: mov $99, %%ecx; 2: dec %%ecx; jnz 2b; pop %%rax; movzbl 8(%1), %%ecx; and %%ecx, %%eax") //~ UninitCondition

/* The replaced functions that only read or copy run on both ways. */
static NOINLINE long measured(struct optional *item, long *memory) {
    const char *volatile texts[] = {"two", "three"};
    long result;
    __asm__ goto("cmpl $7, %0; je %l[other]" : : "m"(item->value) : : other); //~ UninitCondition
    result = strlen(texts[0]);
    ESCAPE(memory);
    return result;
other:
    return strlen(texts[item->present]);
}

int main(void) {
    static long memory;
    long (*shapes[])(struct optional *, long *) = {swapped, nested, cancelled_by_move, cancelled_by_borrow, correlated,
                                                   stored, called, in_vector, hoisted, spilled, measured};
    struct optional *empty = make(0), *broken = make(1);
    for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
        for (int round = 0; round < 300; round++) sink = shapes[shape](empty, &memory);
        sink = shapes[shape](broken, &memory);
    }
    free(empty), free(broken);
}
