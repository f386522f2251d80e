// A wrapper runs in place of its target, in every thread and at every level of a recursion. Targets may be in
// a library, match a pattern, or be functions that shadowemu replaces. Bugs inside a target are still found.
//@ build: gcc -O0 -g -fno-builtin -pthread
//@ build: clang -O0 -g -fno-builtin -pthread
//@ stdout: factorial 120 in 5 calls
//@ stdout: pattern 1003 1005 7
//@ stdout: library 43, replaced 104, allocated 1
//@ stdout: threads 12000
//@ log: by *: overrun (wrappers.c:*)
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MARKER "rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"

static inline __attribute__((always_inline)) long target(void) {
    long address;
    __asm__ volatile(MARKER "xchgq %%rcx, %%rcx" : "=a"(address) : : "cc", "memory");
    return address;
}

static inline __attribute__((always_inline)) long call(long function, long argument) {
    __asm__ volatile("movq %%rsp, %%r14; subq $128, %%rsp; andq $-16, %%rsp;" MARKER "xchgq %%rdx, %%rdx; movq %%r14, %%rsp"
                     : "+a"(function), "+D"(argument)
                     :
                     : "cc", "memory", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "r14");
    return function;
}

static __thread int calls, odd_allocations;

long factorial(long n) { return n < 2 ? 1 : n * factorial(n - 1); }
long _vgw00000ZU_NONE_factorial(long n) { return calls++, call(target(), n); }

long step_one(long n) { return n + 1; }
long step_two(long n) { return n + 3; }
long other(long n) { return n + 5; }
long _vgw00000ZZ_NONE_stepZuZa(long n) { return 1000 + call(target(), n); }
long _vgw00000ZU_libabsentZdso_other(long n) { return -1; }

long _vgw00000ZU_libcZdsoZa_atol(long text) { return call(target(), text) + 1; }
long _vgw00000ZU_libcZdsoZa_wcslen(long text) { return call(target(), text) + 100; }
long _vgw00000ZU_libcZdsoZa_malloc(long size) { return odd_allocations += size == 77, call(target(), size); }

void overrun(char *block) { block[77] = 0; } //~ InvalidWrite
void _vgw00000ZU_NONE_overrun(long block) { call(target(), block); }

static void *count(void *total) {
    for (int i = 0; i < 2000; i++)
        if (factorial(3) != 6 || step_one(i) != 1001 + i)
            abort();
    __atomic_add_fetch((int *)total, calls, __ATOMIC_RELAXED);
    return NULL;
}

int main(void) {
    size_t wcslen(const wchar_t *);
    long product = factorial(5);
    printf("factorial %ld in %d calls\n", product, calls);
    printf("pattern %ld %ld %ld\n", step_one(2), step_two(2), other(2));
    char *block = malloc(77);
    printf("library %ld, replaced %zu, allocated %d\n", atol("42"), wcslen(L"four"), odd_allocations);
    overrun(block);
    free(block);

    int total = 0;
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, count, &total);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    printf("threads %d\n", total);
}
