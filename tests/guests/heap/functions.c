// The C allocation functions answer as the library's own do, failures included.
#include "../linux.h"
#include <malloc.h>

static int is_aligned(void *block, size_t alignment) {
    int answer = block && (uintptr_t)block % alignment == 0;
    free(block);
    return answer;
}

int main(void) {
    volatile size_t huge = 1ul << 60;
    void *block;
    SHOW(is_aligned(malloc(0), 16));
    SHOW(is_aligned(memalign(256, 10), 256));
    SHOW(is_aligned(aligned_alloc(1 << 20, 1 << 20), 1 << 20));
    SHOW(is_aligned(valloc(1), 4096));
    SHOW(is_aligned(pvalloc(1), 4096));
    SHOW(posix_memalign(&block, 64, 3) == 0 && is_aligned(block, 64));
    SHOW(posix_memalign(&block, 64, huge));
    SHOW(malloc(huge) ? 0 : errno);
    SHOW(calloc(huge, huge) ? 0 : errno);
    char *text = calloc(3, 100000);
    SHOW(text[299999]);
    strcpy(text, "moves");
    SHOW(reallocarray(text, huge, huge) ? 0 : errno);
    text = realloc(text, 6);
    SHOW(strcmp(text, "moves"));
    SHOW(malloc_usable_size(text) >= 6);
    free(text);
}
