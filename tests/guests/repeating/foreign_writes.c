// One process writes to another's private memory, while that waits and while it runs.
#include "../linux.h"

static volatile int first, second;
static const volatile int constant __attribute__((section(".text.constant"))) = 1;

int main(void) {
    int there[2], back[2];
    pipe(there), pipe(back);
    pid_t child = fork();
    char path[32], token = 0;
    if (!child) {
        read(there[0], &token, 1);
        SHOW(first), SHOW(constant);
        write(back[1], &token, 1);
        static volatile long rounds;
        while (!second) rounds++;
        _exit(second);
    }
    sprintf(path, "/proc/%d/mem", child);
    int memory = open(path, O_WRONLY);
    pwrite(memory, &(int){2}, 4, (uintptr_t)&first);
    lseek(memory, (uintptr_t)&constant, SEEK_SET);
    writev(memory, &(struct iovec){&(int){3}, 4}, 1);
    write(there[1], &token, 1), read(back[0], &token, 1);
    usleep(10000);
    if (process_vm_writev(child, &(struct iovec){&(int){4}, 4}, 1, &(struct iovec){(void *)&second, 4}, 1, 0) != 4)
        pwrite(memory, &(int){4}, 4, (uintptr_t)&second);
    SHOW(status_of(child));
}
