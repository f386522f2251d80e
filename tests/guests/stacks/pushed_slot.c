// Room that a push makes for a lone local is undefined. A register that assembly pushes keeps its state.
//@ build: clang -O2 -g
//@ build: clang -O2 -g -fno-omit-frame-pointer
//@ build: clang -Os -g
#include "../use.h"

static volatile int sink;

static NOINLINE void parse(int *number, int works) {
    if (works) *number = 7;
    ESCAPE(number);
}

static NOINLINE void lone(int works) {
    int port;
    parse(&port, works);
    if (port == 7) sink++; //~ UninitCondition
}

long through_saver(long);
__asm__(".pushsection .text; through_saver: .cfi_startproc; mov %rdi, %rax; push %rax; .cfi_adjust_cfa_offset 8;"
        "xor %eax, %eax; pop %rax; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc; .popsection");

int main(int argc, char **argv) {
    for (int round = 0; round < 20000; round++) {
        lone(argc);
        if (through_saver(round) != round) return 1;
    }
    lone(argc - 1);
}
