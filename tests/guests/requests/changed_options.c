// VALGRIND_CLO_CHANGE changes an option from then on, and the log says so if it cannot.
//@ log: BEGIN
//@ log: WARNING: --alignment=32 is ignored. Only these can change
//@ log: WARNING: --leak-check=most is ignored.
//@ not-log: smc-check
#include <stdio.h>
#include <stdlib.h>

#include "request.h"

#define CHANGE(option) REQUEST(0x1203, option)

static void lose(void) {
    void *volatile block = malloc(24); //~ Leak_DefinitelyLost
    block = NULL;
}

int main(void) {
    CHANGE("--leak-check=full");
    CHANGE("--error-markers=BEGIN,END");
    CHANGE("--alignment=32");
    CHANGE("--leak-check=most");
    CHANGE("--smc-check=all");
    lose();
    volatile char *block = malloc(1);
    block[1] = 0; //~ InvalidWrite
    char option[80];
    sprintf(option, "--ignore-ranges=%p-%p", block + 1, block + 1);
    CHANGE(option);
    block[1] = 0;
    block[2] = 0; //~ InvalidWrite
    free((void *)block);
}
