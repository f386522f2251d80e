// Code changes when it is written through /proc/self/mem, although its page is read-only.
#include "../linux.h"

extern int answer(void);
__asm__(".text; answer: mov $5, %eax; ret");

int main(void) {
    SHOW(answer());
    int memory = open("/proc/self/mem", O_RDWR);
    SHOW(pwrite(memory, "\6", 1, (long)answer + 1));
    SHOW(answer());
    lseek(memory, (long)answer + 1, SEEK_SET);
    SHOW(write(memory, "\7", 1));
    SHOW(answer());
}
