// mallinfo counts the blocks in use.
#include <malloc.h>
#include <stdio.h>
#include "../use.h"

int main(void) {
    size_t before = mallinfo2().uordblks;
    void *block = fresh(50000);
    size_t during = mallinfo2().uordblks;
    free(block);
    size_t after = mallinfo2().uordblks;
    printf("%d %d\n", during - before >= 50000, during - after >= 50000);
}
