// Shared memory is always defined: another process may have overwritten what this one left there.
#include "../linux.h"

struct message { long length; int kind; char text[44]; };

int main(void) {
    struct message *blank = malloc(sizeof *blank);
    struct message *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile size_t size = sizeof *blank;
    shared[0] = *blank;
    memcpy(&shared[1], blank, size);
    pid_t child = fork();
    if (!child) {
        shared[0].kind = shared[1].kind = 5;
        _exit(0);
    }
    status_of(child);
    SHOW(shared[0].kind + shared[1].kind);
    free(blank);
}
