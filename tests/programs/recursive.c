/* Allocates at the bottom of a recursion, through an inlined call, and takes a signal. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void *volatile kept;

static inline __attribute__((always_inline)) void inlined(void) { kept = malloc(100); } // allocation

static void descend(int depth) { depth ? descend(depth - 1) : inlined(); }

static void handle(int signal) {}

int main(void) {
    descend(30);
    kept = calloc(3, 5);
    for (int i = 0; i < 4; i++)
        free(malloc(7));
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    volatile size_t zero = 0;
    void *empty = realloc(malloc(1), zero);
    free(empty);
    return empty != NULL;
}
