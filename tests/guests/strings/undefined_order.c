// A defined bit can make two bytes unequal while an undefined one decides which is the greater.
//@ build: gcc -O0 -g -fno-builtin
//@ build: gcc -O2 -g -fno-builtin
//@ log: ERROR SUMMARY: 2 errors
#include <string.h>
#include <strings.h>

#include "../use.h"

static NOINLINE void compare(const char *key) {
    BRANCH(memcmp(key, "\x02", 1) == 0);
    BRANCH(memcmp(key, "\x02", 1) < 0); //~ UninitCondition
}

int main(void) {
    char *key = fresh(1); //~ origin
    for (int round = 0; round < 100000; round++) compare("\x01");
    *key = *key & 0x80 | 1;
    compare(key);
    // The defined bit that differs from the letter's is only its case.
    *key = *key & 0x80 | 'a';
    ESCAPE(strncasecmp(key, "A", 1)); //~ UninitCondition
    free(key);
}
