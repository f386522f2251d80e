// A compiler may test the undefined half of `present && value == 7` first. That is silent as long as
// the defined half then settles the matter, and nothing is computed on the way.
//@ build: gcc -O1 -g
#include "../use.h"

struct optional { int value, other; char present; };

#define TESTS(item, ...) __asm__ volatile(__VA_ARGS__ "; call 2f; 2: pop %%rax; 1:" : : "r"(item) : "rax", "memory")
#define PRESENT "movzbl 8(%0), %%eax; test %%al, %%al; je 1f"

int main(void) {
    for (int round = 0; round < 3000; round++) {
        struct optional *item = fresh(sizeof *item);
        item->present = 0;
        TESTS(item, "cmpl $7, (%0); jne 1f;" PRESENT);
        TESTS(item, "cmpl $7, (%0); jne 1f; cmpl $3, 4(%0); jg 1f;" PRESENT);
        TESTS(item, "cmpl $7, (%0); jne 1f; mov $5, %%eax; cmpb $0, 8(%0); je 1f"); //~ UninitCondition
        TESTS(item, "cmpl $7, (%0); jne 1f; movb $0, 8(%0);" PRESENT);              //~ UninitCondition
        item->present = 1;
        TESTS(item, "cmpl $7, (%0); jne 1f;" PRESENT); //~ UninitCondition
        free(item);
    }
}
