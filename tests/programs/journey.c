// A bit field is never set. It passes through realloc, qsort, a hash table and a second thread.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job {
    int key;
    unsigned urgent : 1, level : 3, spare : 28;
    long weight;
};

struct entry {
    struct entry *next;
    struct job job;
};

static struct entry *table[8];

static void fill(struct job *job, int key) {
    job->key = key; // key
    job->urgent = 1; // urgent
    job->spare = 0;
    job->weight = 10 * key; // weight
    if (key != 5)
        job->level = 2;
}

static int by_key(const void *a, const void *b) {
    return ((const struct job *)a)->key - ((const struct job *)b)->key;
}

static void insert(const struct job *job) {
    struct entry *entry = malloc(sizeof *entry);
    entry->job = *job; // insert
    entry->next = table[job->key % 8];
    table[job->key % 8] = entry;
}

static void *work(void *unused) {
    struct job taken;
    memcpy(&taken, &table[5]->job, (size_t)unused); // take
    if (taken.level > 1) // use
        puts("deep");
    return NULL;
}

int main(void) {
    struct job *jobs = malloc(2 * sizeof *jobs); // allocate
    fill(&jobs[0], 7);
    fill(&jobs[1], 5);
    jobs = realloc(jobs, 4 * sizeof *jobs); // grow
    fill(&jobs[2], 6);
    fill(&jobs[3], 1);
    qsort(jobs, 4, sizeof *jobs, by_key); // sort
    for (int at = 0; at < 4; at++)
        insert(&jobs[at]);
    pthread_t worker;
    pthread_create(&worker, NULL, work, (void *)sizeof(struct job));
    pthread_join(worker, NULL);
    puts("done");
}
