// Unoptimised code strays from variables of each kind, and uses dead ones. Each access follows one that just fits.
//@ build: gcc -O0 -g -w -pthread
//@ build: clang -O0 -g -w -pthread
//@ build: gcc -O0 -g -w -pthread -fPIC
//@ log: is 0 bytes after counts (int[9]), declared at own_accesses.c:*
//@ log: is 4 bytes before counts (int[9]), declared at own_accesses.c:*
//@ log: is 8 bytes after points (*[3]), declared at own_accesses.c:*
//@ log: is 0 bytes after weights (int[12]), declared at own_accesses.c:*
//@ log: is 0 bytes after varying (5 bytes), declared at own_accesses.c:*
//@ log: is 0 bytes after a block from alloca (5 bytes)
//@ log: is 0 bytes inside inner (int), declared at own_accesses.c:*, whose scope ended after line *
//@ log: is 4 bytes inside steps (int[8]), declared at own_accesses.c:*, after begin has returned
#include <alloca.h>
#include <pthread.h>
#include <string.h>

struct point { long x, y; };
int weights[12], *progress;
static volatile long sink;

static void by_index(long last) {
    long before = -last;
    struct point points[3] = {0};
    int counts[9] = {0};
    sink = counts[9 * last];   //~ InvalidRead
    sink = counts[before];     //~ InvalidRead
    sink = points[last + 2].y; //~ InvalidRead
    sink = weights[last + 11]; //~ InvalidRead
}

static void dynamic(long size, long extra) {
    char varying[size];
    char *block = alloca(size);
    memset(varying, 0, size), memset(block, 0, size);
    sink = varying[size - 1 + extra]; //~ InvalidRead
    sink = block[size - 1 + extra];   //~ InvalidRead
}

static void *reader(void *given) {
    int **pointers = given;
    sink = pointers[0][1];
    sink = pointers[0][2]; //~ InvalidRead
    return NULL;
}

static void through_thread(void) {
    int pair[2] = {0}, *pointers[4] = {pair}, *copies[4];
    pthread_t thread;
    memcpy(copies, pointers, sizeof copies);
    pthread_create(&thread, NULL, reader, copies);
    pthread_join(thread, NULL);
}

static void after_scope(void) {
    int *pointer;
    {
        int inner = 1;
        pointer = &inner;
        sink = *pointer;
    }
    sink = *pointer; //~ InvalidRead
}

static void begin(void) {
    int steps[8] = {0};
    progress = &steps[1];
    sink = *progress;
}

static void work(void) {
    int scratch[32] = {0};
    sink = *progress; //~ InvalidRead
    sink = strlen((char *)progress); //~ InvalidRead
}

int main(void) {
    by_index(0), by_index(1);
    dynamic(5, 0), dynamic(5, 1);
    through_thread();
    after_scope();
    begin(), work();
}
