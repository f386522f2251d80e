// A count depends on a member that was never written, and is first used after a system call.
#include <stdlib.h>
#include <unistd.h>

struct job { int ready, cost; };

static volatile int sink;

__attribute__((noipa)) static struct job *make(void) {
    struct job *job = malloc(sizeof *job); // allocate
    job->cost = 3;
    return job;
}

__attribute__((noipa)) static int weigh(volatile struct job *job) {
    int total = 0;
    if (job->ready == 0) total = job->cost; // branch
    getppid();
    return total;
}

int main(void) {
    struct job *job = make();
    for (int round = 0; round < 3000; round++) weigh(job);
    sink = weigh(job); // use
    free(job);
}
