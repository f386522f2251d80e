// clang folds the constant of `*(array + i - 4)` into the address, which then lies in another variable.
// Each right use has a true overrun of that variable beside it.
//@ build: clang -O0 -g -w
//@ build: clang -O0 -g -w -fno-pie -no-pie
//@ build: gcc -O0 -g -w
#define APART __attribute__((noinline)) static
struct point { int x, y; };
static volatile long sink;

APART void after_scalar(unsigned size, long index) {
    char record[64] = {0};
    void *file = 0;
    long lone = 0;
    sink = *(unsigned *)(record + size - 4) + *(record + size - 12);
    long *pointer = &lone;
    sink = pointer[index]; //~ InvalidRead
}

APART void after_short_array(long size, long index) {
    char text[32] = {0}, suffix[4] = {0};
    int counts[8] = {0}, totals[4] = {0};
    sink = *(text + size - 4);
    sink = *(counts + size - 4);
    sink = totals[index]; //~ InvalidRead
}

APART void after_other_elements(long size, long index) {
    short wide[32] = {0};
    int narrow[4] = {0};
    sink = (wide + size)[-8];
    sink = narrow[index]; //~ InvalidRead
}

APART void from_the_end(long back, long index) {
    int above[4] = {0}, table[8] = {0}, lone = 0;
    struct point points[4] = {0};
    sink = table[back + 8] + (points + 4)[back].y;
    sink = above[index]; //~ InvalidRead
}

int main(void) {
    after_scalar(20, 1);
    after_short_array(8, 4);
    after_other_elements(8, 4);
    from_the_end(-3, -1);
}
