// Shadows move with mremap, and fresh or discarded pages are defined.
#include "../linux.h"

int main(void) {
    char *undefined = malloc(8), *area = pages(3, MAP_PRIVATE);
    for (int page = 0; page < 3; page++) memcpy(area + 4096 * page, undefined, 8);
    madvise(area + 4096, 4096, MADV_DONTNEED);
    USE(area[4096]);
    mmap(area + 8192, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    USE(area[8192]);
    char *moved = mremap(area, 4096, 65536, MREMAP_MAYMOVE);
    USE(moved[8] + moved[65535]);
    USE(moved[0]); //~ UninitCondition
}
