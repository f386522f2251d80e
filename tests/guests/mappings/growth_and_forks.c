// A mapping that grows down, and pages that a child does not get or gets zeroed.
#include "../linux.h"

static char *map_at(void *at, size_t count, int flags) {
    return mmap(at, count * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(void) {
    char *room = map_at(NULL, 4096, 0);
    munmap(room, 4096 * 4096);
    volatile char *growing = map_at(room + 4000 * 4096, 1, MAP_FIXED | MAP_GROWSDOWN);
    for (int page = 1; page < 10; page++) growing[-4096 * page] = page;
    SHOW(growing[-4096 * 9]);

    char *advised = map_at(NULL, 3, 0);
    memset(advised, 7, 3 * 4096);
    SHOW(madvise(advised, 4096, MADV_WIPEONFORK));
    SHOW(madvise(advised + 4096, 2 * 4096, MADV_DONTFORK));
    SHOW(madvise(advised + 2 * 4096, 4096, MADV_DOFORK));
    pid_t child = fork();
    if (!child) SHOW(map_at(advised + 4096, 1, MAP_FIXED_NOREPLACE) == advised + 4096);
    if (!child) _exit(advised[0] + advised[4096] + advised[2 * 4096]);
    SHOW(status_of(child));
    SHOW(advised[0] + advised[4096]);
}
