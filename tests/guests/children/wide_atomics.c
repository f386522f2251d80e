// Two processes that count with cmpxchg16b in shared memory lose no update.
//@ build: gcc -O2 -g -mcx16
//@ stdout: 200000
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    volatile __int128 *count = mmap(NULL, 16, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    for (int done = 0; done < 100000;) {
        __int128 seen = *count;
        done += __sync_bool_compare_and_swap(count, seen, seen + 1);
    }
    if (child == 0) _exit(0);
    wait(NULL);
    printf("%d\n", (int)*count);
}
