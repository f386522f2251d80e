// Reports can be switched off for one thread, or for a range of addresses.
//@ link: -pthread
#include "request.h"
#include <pthread.h>

static volatile char *block;

static void *other_thread(void *unused) {
    block[8] = 0; //~ InvalidWrite
    return unused;
}

static void *ends_silenced(void *unused) {
    REQUEST(SILENCE_THREAD, 1);
    block[8] = 0;
    return unused;
}

static void *takes_its_number(void *unused) {
    block[8] = 0; //~ InvalidWrite
    return unused;
}

int main(void) {
    block = malloc(8);
    REQUEST(SILENCE_THREAD, 1);
    REQUEST(SILENCE_THREAD, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, other_thread, NULL);
    pthread_join(thread, NULL);
    REQUEST(SILENCE_THREAD, -1);
    block[9] = 0;
    REQUEST(SILENCE_THREAD, -1);
    block[9] = 0; //~ InvalidWrite

    pthread_create(&thread, NULL, ends_silenced, NULL);
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, takes_its_number, NULL);
    pthread_join(thread, NULL);

    REQUEST(IGNORE_RANGE, block + 8, 4);
    REQUEST(WATCH_RANGE, block + 9, 1);
    block[8] = block[10];
    block[9] = 0;  //~ InvalidWrite
    block[12] = 0; //~ InvalidWrite
}
