// What a request forbids on the stack is unaddressable until its frame ends, however hot the code is.
//@ build: gcc -O0 -g -pthread
//@ build: gcc -O2 -g -pthread
//@ build: clang -O2 -g -pthread
//@ status: 0
#include <pthread.h>
#include <setjmp.h>
#include <string.h>
#include <unistd.h>
#include "../use.h"
#include "request.h"

static jmp_buf escape;
static void *(*volatile fill)(void *, int, size_t) = memset;

static NOINLINE void leaf(int fenced) {
    volatile char arena[40];
    REQUEST(MAKE_NOACCESS, arena + 16, fenced);
    arena[15] = arena[17] = 1;
    arena[16] = 1; //~ InvalidWrite
}

static NOINLINE void roomy(int fenced, int jumps) {
    volatile char arena[512] = {0};
    REQUEST(MAKE_NOACCESS, arena + 256, 256 * fenced);
    arena[300] = 1;               //~ InvalidWrite
    (void)arena[301];             //~ InvalidRead
    fill((char *)arena, 1, 257);  //~ InvalidWrite
    if (jumps) longjmp(escape, 1);
}

static NOINLINE void pooled(void) {
    _Alignas(16) volatile char arena[128];
    REQUEST(CREATE_POOL, arena, 16, 0);
    REQUEST(POOL_ALLOC, arena, arena + 32, 24);
    arena[55] = 1;
    arena[56] = 1; //~ InvalidWrite
    REQUEST(POOL_FREE, arena, arena + 32);
    arena[33] = 1; //~ InvalidWrite
    REQUEST(DESTROY_POOL, arena);
}

static NOINLINE void later(void) {
    char directory[900];
    fill(directory, 0, sizeof directory);
    EXPECT(getcwd(directory, sizeof directory) && directory[0] == '/');
}

static void *all(void *unused) {
    for (int round = 0; round < 20000; round++) leaf(0), roomy(0, 0);
    leaf(1), later();
    roomy(1, 0), later();
    if (!setjmp(escape)) roomy(1, 1);
    later();
    pooled(), later();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, all, NULL);
    pthread_join(thread, NULL);
    all(NULL);
}
