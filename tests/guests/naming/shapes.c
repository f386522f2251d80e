// Arrays that are open-ended, of variable length or of pointers; thread-local variables; and values
// that library code tests.
//@ build: gcc -O0 -g -fno-builtin
//@ build: clang -O0 -g -fno-builtin
//@ log: packet->data[3] (int) was never written
//@ log: rows[1][4] (int) was never written
//@ log: table[2]->weight (double) was never written; undefined bits: 0xffffffffffffffff
//@ log: scratch[2] (int)
//@ log: per_thread (int) holds an uninitialised value
//@ log: text[1] (char) was never written
//@ log: item->offset (long*) was never written
#include <string.h>
#include <unistd.h>
#include "../use.h"

struct packet { int length; int data[]; };
struct item { double weight; long offset; };
static __thread int per_thread;

static void sized_at_run_time(int length) {
    int scratch[length];
    ESCAPE(scratch);
    BRANCH(scratch[2]); //~ UninitCondition
}

int main(void) {
    struct packet *packet = fresh(sizeof *packet + 5 * sizeof(int));
    BRANCH(packet->data[3]); //~ UninitCondition
    int **rows = fresh(2 * sizeof *rows);
    rows[1] = fresh(10 * sizeof **rows);
    BRANCH(rows[1][4]); //~ UninitCondition
    struct item *table[3] = {0, 0, fresh(sizeof **table)};
    BRANCH(table[2]->weight > 0.5); //~ UninitCondition
    sized_at_run_time(5);
    per_thread = rows[1][0];
    BRANCH(per_thread); //~ UninitCondition
    char *text = fresh(8);
    text[0] = 'a';
    BRANCH(strcmp(text, "abc")); //~ UninitCondition
    struct item *item = fresh(sizeof *item);
    lseek(-1, item->offset, SEEK_SET); //~ SyscallParam
}
