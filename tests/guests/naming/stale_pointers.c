// The name follows the pointer that the code read through, and not another that reaches the bytes.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ log: invoice->total (int) was never written
//@ log: queue->last->total (int) was never written
//@ log: job->total (int) was never written
//@ log: *cursor (int) was never written
//@ not-log: draft->
//@ not-log: queue->first
#include "../use.h"

struct draft { int author, revision; };
struct invoice { int number, total; };
struct queue { struct invoice *first, *last; };

static void run(void *context) {
    BRANCH(((struct invoice *)context)->total); //~ UninitCondition
}

int main(void) {
    void *cell = fresh(8);
    struct invoice *invoice = cell;
    struct draft *draft = cell;
    BRANCH(invoice->total); //~ UninitCondition

    // No pointer of the right type is left, so this has no name.
    draft = cell = fresh(8);
    BRANCH(((struct invoice *)cell)->total); //~ UninitCondition

    struct queue *queue = fresh(sizeof *queue);
    queue->first = queue->last = fresh(sizeof(struct invoice));
    BRANCH(queue->last->total); //~ UninitCondition

    struct invoice *job = fresh(sizeof *job);
    run(job);

    int *cursor = fresh(sizeof *cursor);
    BRANCH(*cursor++); //~ UninitCondition
}
