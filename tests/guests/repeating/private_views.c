// A private view follows its file, whoever changes that and however, except in the pages that it has written.
#include "../linux.h"

int main(void) {
    int file = open("data", O_RDWR | O_CREAT, 0600), child;
    ftruncate(file, 2 * 4096);
    volatile char *view = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    view[4096] = 1;
    pwrite(file, "\2", 1, 0), pwrite(file, "\3", 1, 4096);
    SHOW(view[0]), SHOW(view[4096]);
    write(open("data", O_WRONLY | O_APPEND), "\4", 1);
    SHOW(view[2 * 4096]);

    if (!(child = fork())) _exit(write(open("data", O_WRONLY), "\5", 1) + view[0]);
    SHOW(status_of(child)), SHOW(view[0]);
    if (!(child = fork())) _exit(*(char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0) = 6);
    SHOW(status_of(child)), SHOW(view[0]);

    *(char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0) = 7;
    SHOW(view[0]);
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096);
    SHOW(view[0]);
    writev(open("data", O_WRONLY | O_TRUNC), (struct iovec[]){{"\10", 1}, {"\11", 1}}, 2);
    SHOW(view[1]), SHOW(*(char *)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0));
    ftruncate(file, 4 * 4096);
    SHOW(view[2 * 4096]), SHOW(view[4096]);
}
