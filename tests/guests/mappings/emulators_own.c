// Nothing above the guest's 16 TiB can be mapped over, protected or unmapped.
//@ stdout: mmap(shadow, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) = -1 ENOMEM
//@ stdout: mprotect(shadow, 4096, 0) = -1 ENOMEM
//@ stdout: madvise(shadow, 1L << 44, MADV_DONTNEED) = -1 ENOMEM
//@ stdout: munmap(shadow, 111L << 40) = 0
//@ status: 0
#include "../linux.h"

int main(void) {
    char *shadow = (char *)(1L << 44);
    SHOW(mmap(shadow, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    SHOW(mprotect(shadow, 4096, 0));
    SHOW(madvise(shadow, 1L << 44, MADV_DONTNEED));
    SHOW(munmap(shadow, 111L << 40));
}
