// Two processes that count in shared memory lose no update, with code that was hot before any was shared.
//@ build: gcc -O2 -g -mcx16
//@ stdout: 200000 200000
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct counts { __int128 wide; int narrow; };

static __attribute__((noipa)) void count(volatile struct counts *counts) {
    for (int done = 0; done < 100000;) {
        __int128 seen = counts->wide;
        done += __sync_bool_compare_and_swap(&counts->wide, seen, seen + 1);
    }
    for (int done = 0; done < 100000; done++) __sync_fetch_and_add(&counts->narrow, 1);
}

int main(void) {
    static struct counts own;
    count(&own);
    struct counts *shared = mmap(NULL, sizeof own, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    count(shared);
    if (child == 0) _exit(0);
    wait(NULL);
    printf("%d %d\n", (int)(shared->wide + own.wide - own.narrow), shared->narrow);
}
