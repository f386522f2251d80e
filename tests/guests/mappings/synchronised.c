// msync writes a shared mapping to its file, so its bytes must be defined.
#include "../linux.h"

int main(void) {
    int file = memfd_create("file", 0);
    ftruncate(file, 8192);
    volatile char *shared = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), *own = pages(1, MAP_PRIVATE);
    shared[5000] = own[0] = *(char *)malloc(1);
    msync((void *)own, 4096, MS_ASYNC);
    msync((void *)shared, 4096, MS_SYNC);
    msync((void *)shared, 8192, MS_SYNC); //~ SyscallParam
    shared[5000] = 1;
    msync((void *)shared, 8192, MS_SYNC);
}
