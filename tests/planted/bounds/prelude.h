/* What the programs with overruns have in common. It is C and C++. Usage: overruns HAS_BUGS MOST_ROUNDS */
#include <alloca.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline)) static
#else
#define APART __attribute__((noipa)) static
#endif

typedef struct { int id; short kind; } small;
typedef struct { long id; char name[16]; } large;
typedef struct { long before; void *pointer; long after; } holder;
typedef struct { void *pointer; long index; void (*access)(void *, long); } errand;

static volatile long sink;
static void *volatile kept;

/* Makes the compiler keep an object in memory. */
APART void show(const void *object) { __asm__ volatile("" : : "r"(object) : "memory"); }

APART void *same(void *pointer) { return pointer; }

APART void *seventh(long a, long b, long c, long d, long e, long f, void *pointer) {
    sink = a + b + c + d + e + f;
    return pointer;
}

APART void give(void **out, void *pointer) { *out = pointer; }

static void *run_errand(void *given) {
    errand *own = (errand *)given;
    own->access(own->pointer, own->index);
    return NULL;
}

APART void on_thread(void (*access)(void *, long), void *pointer, long index) {
    errand own = {pointer, index, access};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_errand, &own) || pthread_join(thread, NULL)) abort();
}

/* A bug may ruin its process, so each has its own. One call site makes the correct calls and the last one. */
APART void run(int number, void (*function)(long), long rounds, char **argv) {
    long has_bugs = atol(argv[1]), most = atol(argv[2]);
    fprintf(stderr, "case %d\n", number);
    if (!has_bugs || !fork()) {
        alarm(has_bugs ? 60 : 0);
        for (long left = (rounds < most ? rounds : most) + 1; left--;) function((left == 0) & has_bugs);
        if (has_bugs) _exit(0);
    }
    wait(NULL);
}
