// A program for gdb to walk about in. Its argument says how it ends.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct peer { long id; int budget; };

static long total, milestone;
static struct peer kept;
static char *anchor;

static long twice(long number) { return 2 * number; }

static void reach(long round) {
    milestone = round; // milestone
}

static void *count(void *unused) {
    for (long round = 1; round <= 400000; round++) {
        total += twice(round);
        if (round % 100000 == 0) reach(round);
    }
    return unused;
}

int main(int argument_count, char **arguments) {
    struct peer *peer = malloc(sizeof *peer);
    peer->id = 7;
    anchor = malloc(40);
    kept = *peer; // copy
    pthread_t worker;
    pthread_create(&worker, NULL, count, NULL);
    pthread_join(worker, NULL);
    dlopen("libm.so.6", RTLD_NOW);
    if (kept.budget == 77) puts("unlikely"); // use
    printf("total %ld\n", total);
    fflush(stdout);
    free(peer);
    if (!strcmp(arguments[1], "abort")) abort();
    if (!strcmp(arguments[1], "wait")) pause();
    return peer->id == 77; // stale
}
