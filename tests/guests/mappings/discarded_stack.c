// Discarding the unused part of a stack does not initialise the frames that come later.
#include "../linux.h"

static void use_large_frame(void) {
    volatile int array[8192];
    USE(array[100]); //~ UninitCondition
}

int main(void) {
    uintptr_t end = ((uintptr_t)__builtin_frame_address(0) & -4096) - 4096;
    madvise((void *)(end - 16 * 4096), 16 * 4096, MADV_DONTNEED);
    use_large_frame();
}
