/* Errors whose innermost frame is a function that Valgrind replaces. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *volatile kept;

int main(void) {
    char *text = malloc(4);
    memcpy(text, "full", 4);
    volatile size_t length = strlen(text);
    volatile size_t five = 5;
    char copy[16];
    memcpy(copy, text, five);
    free(text);
    free(text);
    kept = malloc(-five);
    write(1, copy + 8, 1);
    kept = aligned_alloc(32, 64);
    kept = calloc(1, 1);
    kept = NULL;
    return 0;
}
