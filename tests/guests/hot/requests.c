// Requests in hot code take effect before the next instruction.
//@ build: gcc -O2 -g
//@ log: ERROR SUMMARY: 40 errors from 2 contexts
#include "../use.h"
#include "../requests/request.h"

int main(void) {
    volatile char *pool = calloc(1, 256);
    for (int i = 1; i <= 20000; i++) {
        int size = 57 + i % 60, start = i % 9 * 8 + i % 2, is_wrong = i % 1000 == 0;
        REQUEST(MAKE_NOACCESS, pool, 256);
        REQUEST(MAKE_UNDEFINED, pool + start, size);
        pool[start + size - 1 + is_wrong] = 1; //~ InvalidWrite
        pool[start] = 1;
        BRANCH(pool[start + is_wrong] == 7); //~ UninitCondition
    }
    free((char *)pool);
}
