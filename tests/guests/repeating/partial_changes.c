// Calls that change only some of the pages that they name.
#include "../linux.h"
#include <sys/shm.h>

int main(void) {
    volatile char *plain = pages(4, MAP_PRIVATE);
    memset((char *)plain, 7, 4 * 4096);
    mlock((char *)plain + 2 * 4096, 4096);
    SHOW(madvise((char *)plain, 4 * 4096, MADV_DONTNEED));
    for (int page = 0; page < 4; page++) SHOW(plain[page * 4096]);

    // The second page can never be written, but the first becomes writable before that is found.
    mprotect((char *)plain, 4096, PROT_READ);
    mmap((char *)plain + 4096, 4096, PROT_READ, MAP_SHARED | MAP_FIXED, open("/proc/self/exe", O_RDONLY), 0);
    SHOW(mprotect((char *)plain, 2 * 4096, PROT_READ | PROT_WRITE));
    SHOW(plain[0] = 8);

    int id = shmget(IPC_PRIVATE, 4 * 4096, 0600);
    volatile char *segment = shmat(id, NULL, 0), *again = shmat(id, NULL, 0);
    shmctl(id, IPC_RMID, NULL);
    munmap((char *)segment, 4096);
    volatile char *hole = mmap((char *)segment + 2 * 4096, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    *hole = 9, segment[3 * 4096] = 10;
    SHOW(shmdt((char *)segment));
    SHOW(*hole), SHOW(again[3 * 4096]), SHOW(msync((char *)segment + 3 * 4096, 4096, MS_ASYNC));
}
