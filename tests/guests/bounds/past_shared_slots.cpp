// Where a local may share its slot, a range that reaches the next variable or the saved registers is still an overrun.
//@ build: g++ -O2 -g -fno-builtin -w
//@ build: clang++ -O2 -g -fno-builtin -w
//@ log: is 0 bytes after point (Point), declared at past_shared_slots.cpp:*
#include <cstring>

struct Point {
    long x, y, z;
};

static char copy[200];
static volatile size_t length = sizeof copy;

int main() {
    Point point = {1, 2, 3};
    memcpy(copy, &point, length); //~ InvalidRead
    asm volatile("" : : "r"(copy) : "memory");
}
