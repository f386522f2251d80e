// A file is changed through a mapping, through its descriptor and by a child, as SQLite's WAL index is.
#include "../linux.h"

int main(void) {
    int file = open("shared", O_RDWR | O_CREAT | O_TRUNC, 0600);
    ftruncate(file, 4096);
    volatile int *words = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pwrite(file, &(int){5}, sizeof(int), 4096);
    SHOW(words[1024]);

    pid_t child = fork();
    for (int round = child != 0; round < 200; round += 2) {
        while (words[0] != round) sched_yield();
        words[1] = words[1] * 3 + round;
        words[0] = round + 1;
    }
    if (child == 0) _exit(0);
    SHOW(status_of(child));
    int stored;
    pread(file, &stored, sizeof stored, sizeof(int));
    SHOW(stored == words[1] ? stored : -2);
}
