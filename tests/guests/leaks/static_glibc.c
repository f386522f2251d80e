// Linked statically, glibc's cache of thread stacks and its copies of variables are no leaks. A
// thread that is never joined still is.
//@ build: gcc -O0 -g -static -pthread
//@ build: gcc -O2 -g -static-pie -pthread -Wl,--gc-sections
//@ options: --leak-check=full
//@ log: ERROR SUMMARY: 1 errors
//@ stdout: 39
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void *work(void *argument) { return argument; }

int main(void) {
    pthread_t forgotten, joined[3];
    pthread_create(&forgotten, NULL, work, NULL); //~ Leak_PossiblyLost
    for (int i = 0; i < 3; i++) pthread_create(&joined[i], NULL, work, NULL);
    for (int i = 0; i < 3; i++) pthread_join(joined[i], NULL);
    for (int round = 0; round < 40; round++) {
        char number[8];
        sprintf(number, "%d", round);
        setenv("ROUND", number, 1);
    }
    puts(getenv("ROUND"));
}
