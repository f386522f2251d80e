// Processes pass values through shared memory: back to what it was, by way of the kernel, and as they die.
#include "../linux.h"

int main(void) {
    volatile char *board = pages(600, MAP_SHARED);
    int there[2], back[2], sum = 0;
    char token = 0;
    pipe(there), pipe(back);
    pid_t child = fork();
    for (int round = 0; round < 600; round += 7) {
        volatile char *cell = board + round * 4096 + round;
        if (child) {
            *cell = 1, write(there[1], "\2", 1), read(back[0], &token, 1);
            sum += cell[0] + cell[1];
        } else {
            read(there[0], (char *)cell + 1, 1), *cell -= 1, write(back[1], &token, 1);
        }
    }
    if (!child)
        for (;;) board[5] = 1;
    while (!board[5]) {}
    kill(child, SIGKILL);
    SHOW(status_of(child)), SHOW(sum);

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_t *lock = (pthread_mutex_t *)pages(1, MAP_SHARED);
    pthread_mutex_init(lock, &attributes);
    if (!(child = fork())) _exit(pthread_mutex_lock(lock));
    SHOW(status_of(child)), SHOW(pthread_mutex_lock(lock));

    if (!(child = fork())) _exit(madvise((char *)board, 4096, MADV_REMOVE));
    SHOW(status_of(child)), SHOW(board[5]);
}
