// Undefined bytes stay so in shared memory, until this process or another writes them.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -g
//@ status: 0
#include "../linux.h"

struct message { int kind; int is_used; char text[16]; };

static volatile int sink;

int main(void) {
    struct message *volatile blank = malloc(sizeof *blank);
    volatile struct message *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile size_t size = sizeof *blank;
    blank->is_used = 1;
    shared[0] = *blank;
    memcpy((void *)&shared[2], blank, size);
    memcpy((void *)&shared[4], blank, size);
    if (shared[0].kind == 9) sink++; //~ UninitCondition
    pid_t child = fork();
    if (!child) {
        shared[0].kind = shared[2].kind = shared[4].kind = 5;
        strcpy((char *)shared[2].text, "four");
        _exit(0);
    }
    status_of(child);
    if (shared[0].kind != 5 || strlen((char *)shared[2].text) != 4) return 1;
    memcpy(blank, (void *)&shared[2], size);
    if (blank->kind != 5 || write(open("/dev/null", O_WRONLY), (void *)&shared[4], 8) != 8) return 2;
    if (shared[0].text[3] == 9) sink++; //~ UninitCondition
    shared[0].text[3] = 0;
    free(blank);
    return shared[0].text[3];
}
