// Ways to fail long after the cause, and with no undefined bits. The argument picks one.
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct job { char label[8]; int *slots, index, share; void (*finish)(struct job *); };
static struct job *queue;
static volatile int sink;
static __thread int depth = 3;

APART static void work(int rounds) { for (int round = 0; round < rounds; round++) sink += round; }
APART static void finish(struct job *job) { depth++; }
APART static void forget(struct job *job) { job->slots = NULL; } // forget
APART static void forget_again(struct job *job) { memset(&job->slots, 0, sink ? sizeof job->slots : 0); } // again
APART static void release(struct job *job) { free(job->slots); } // release
APART static void rename_job(struct job *job, const char *name) { strcpy((char *)job, name); } // rename
APART static void skip(struct job *job, int count) { job->index = 2 * count + 1; } // skip
APART static void unhook(struct job *job) { job->finish = (void (*)(struct job *))0x1234; } // unhook

APART static void *relay(void *job) {
    memcpy(&queue[1], job, sink ? sizeof *queue : 0); // relay
    return NULL;
}

APART static int is_fair(const struct job *job) {
    if (job->share > 50) return puts("unfair"), 0; // unfair
    return 1;
}

APART static void receive(struct job *job, int share) {
    int ends[2];
    pipe(ends), write(ends[1], &share, sizeof share);
    read(ends[0], &job->share, sizeof job->share); // receive
}

APART static int *choose(int *slots) {
    return sink ? NULL : slots; // choose
}

// Optimised, it keeps `chosen` in a register that each call of `visit` saves and restores.
APART static int visit(int round) { return finish(queue), round; }
APART static int hold_in_register(int *slots) {
    int *chosen = choose(slots);
    for (int round = 0; round < 3000000; round++) sink = visit(round);
    return *chosen; // held
}

static void change_behind_its_back(void) {
    int **shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *shared = &depth;
    if (fork() == 0) *shared = NULL, _exit(0);
    wait(NULL);
    sink = **shared;
}

int main(int count, char **words) {
    const char *how = words[1];
    pthread_t thread;
    struct job *job = malloc(sizeof *job);
    int *slots = calloc(4, sizeof *slots); // slots
    *job = (struct job){"job", slots, 0, 10, finish};
    queue = calloc(2, sizeof *queue);
    work(10);
    if (!strcmp(how, "register")) return hold_in_register(slots);
    if (!strcmp(how, "unseen")) change_behind_its_back();
    if (!strcmp(how, "terminated")) kill(getpid(), SIGTERM);
    if (!strcmp(how, "child") && fork() != 0) return wait(NULL), 0;
    if (!strcmp(how, "null") || !strcmp(how, "same") || !strcmp(how, "child")) forget(job);
    if (!strcmp(how, "same")) forget_again(job);
    if (!strcmp(how, "freed")) release(job);
    if (!strcmp(how, "stray")) rename_job(job, "a long name");
    if (!strcmp(how, "index")) skip(job, count);
    if (!strcmp(how, "jump")) unhook(job);
    if (!strcmp(how, "divide")) receive(job, 0);
    if (!strcmp(how, "assert")) receive(job, 77);
    work(300000);
    pthread_create(&thread, NULL, relay, job), pthread_join(thread, NULL);
    queue = realloc(queue, 4 * sizeof *queue); // grow
    work(300000);
    job = &queue[1];
    assert(is_fair(job)); // assert
    job->finish(job); // call
    return job->slots[job->index] + 100 / job->share; // use
}
