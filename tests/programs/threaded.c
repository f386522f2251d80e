// Errors whose stacks pass through versioned symbols of glibc and the start of a thread.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t done;

static void *work(void *block) {
    free(block);
    *(volatile char *)block = 1;
    pthread_barrier_wait(&done);
    pause();
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&done, NULL, 2);
    pthread_create(&thread, NULL, work, malloc(1));
    pthread_barrier_wait(&done);
}
