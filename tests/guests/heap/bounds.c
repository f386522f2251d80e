// Every C library gets the same checks of bounds and lifetime, however it is linked.
//@ build: gcc -O0 -g
//@ build: gcc -O0 -g -static
//@ build: gcc -O0 -g -static-pie
//@ build: musl-gcc -O0 -g
//@ build: musl-gcc -O0 -g -static
//@ options: --leak-check=full
//@ log: 0 bytes after a block of size 10 alloc'd
//@ log: 1 bytes before a block of size 10 alloc'd
//@ log: 4 bytes inside a block of size 10 free'd
//@ stdout: kept 9
#include "../use.h"
#include <stdio.h>
#include <string.h>

static NOINLINE void lose(void) {
    ESCAPE(strdup("lost")); //~ Leak_DefinitelyLost
}

int main(void) {
    lose();
    char *text = malloc(10); //~ allocated
    BRANCH(text[0]);         //~ UninitCondition
    strcpy(text, "nine long");
    printf("kept %zu\n", strlen(text));
    text[10] = 0;            //~ InvalidWrite
    BRANCH(text[-1]);        //~ InvalidRead
    free(text);              //~ freed
    BRANCH(text[4]);         //~ InvalidRead
    free(text);              //~ InvalidFree
}
