// Short `rep stos` and `rep movs` with a constant count stay exact in hot code when a rare case comes.
//@ build: gcc -O2 -g -w
//@ stdout: done
#include "../use.h"
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { SIZE = 72 };
#define REPEAT(text, to, from)                                                                           \
    __asm__ volatile("mov $9, %%ecx;" text : "+D"(to), "+S"(from) : "a"(0x0707070707070707) : "rcx", "memory")

static NOINLINE char *fill(char *to, char *unused) {
    REPEAT("rep stosq", to, unused); //~ InvalidWrite
    return to;
}

static NOINLINE char *copy(char *to, char *from) {
    REPEAT("rep movsq", to, from); //~ InvalidRead
    return from;
}

static NOINLINE char *copy_in_direction(char *to, char *from, long flag) {
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushf; or %0, (%%rsp); popf; lea 128(%%rsp), %%rsp; jmp 1f; 1:" ::"r"(flag));
    REPEAT("rep movsq; cld", to, from);
    return from;
}

static char first[2 * SIZE], second[2 * SIZE];
static sigjmp_buf way_out;
static volatile long count_at_fault;

static void on_fault(int number, siginfo_t *info, void *context) {
    count_at_fault = ((ucontext_t *)context)->uc_mcontext.gregs[14];
    siglongjmp(way_out, 1);
}

static void warm(void) {
    for (int round = 0; round < 100000; round++) {
        if (fill(first, 0) != first + SIZE || copy(second, first) != first + SIZE) abort();
        if (copy_in_direction(second, first, 0) != first + SIZE) abort();
    }
    if (second[SIZE - 1] != 7 || second[SIZE]) abort();
    for (int at = 0; at < SIZE; at++) first[at] = at;
}

int main(void) {
    warm();
    copy(first + 8, first);
    if (first[SIZE + 7] != 7) abort();

    warm();
    if (copy_in_direction(second + SIZE - 8, first + SIZE - 8, 0x400) != first - 8 || memcmp(first, second, SIZE)) abort();

    warm();
    char *unset = fresh(SIZE), *small = fresh(SIZE - 8);
    memset(unset, 1, SIZE - 1);
    copy(second, unset);
    BRANCH(second[SIZE - 2] == 3);
    BRANCH(second[SIZE - 1] == 3); //~ UninitCondition
    warm();
    fill(unset, 0);
    BRANCH(unset[SIZE - 1] == 3);

    warm();
    fill(small, 0);
    copy(second, small);

    warm();
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_READ);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    if (!sigsetjmp(way_out, 1)) copy(pages + 4096 - 24, first);
    if (count_at_fault != 6 || memcmp(pages + 4096 - 24, first, 24)) abort();
    free(unset);
    free(small);
    puts("done");
}
