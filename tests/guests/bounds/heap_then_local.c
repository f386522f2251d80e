// Code that got hot on pointers to the heap still checks the first pointer to a variable.
//@ build: gcc -O0 -g -w
//@ build: clang -O0 -g -w
//@ log: is 0 bytes after local (int[6]), declared at heap_then_local.c:*
//@ log: is 0 bytes after global (int[6]), declared at heap_then_local.c:*
#include <stdlib.h>

struct row { int *cells; };
static int global[6], after[6];

static void put(int *cells, int at) {
    cells[at] = at; //~ InvalidWrite
}

static int get(struct row *row, int at) {
    return row->cells[at]; //~ InvalidRead
}

int main(void) {
    int before[6], local[6], spare[6];
    struct row *row = malloc(sizeof *row);
    int *heap = row->cells = calloc(6, sizeof(int));
    for (int round = 0; round <= 300000; round++) {
        int is_last = round == 300000;
        row->cells = is_last ? global : heap;
        put(is_last ? local : heap, 5 + is_last);
        get(row, 5 + is_last);
    }
    free(heap);
    free(row);
}
