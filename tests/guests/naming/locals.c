// Locals are named down to the member, element or bit field, by any compiler and DWARF version.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -g
//@ build: gcc -O1 -gdwarf-4 -fno-pie -no-pie
//@ build: clang -O0 -gdwarf-4
//@ build: clang -O2 -g
//@ log: grid[1][2].height (short*) was never written; undefined bits: 0x*ffff
//@ log: It is grid[1][2].height (short*), declared at locals.c:20
//@ log: mode.hidden (unsigned int) was never written
//@ log: number.real (double)
#include "../use.h"

struct cell { int kind; short width, height; };
struct mode { unsigned visible : 3, hidden : 2, rest : 27; };
union number { char tag; double real; };

NOINLINE static void clear_but_hidden(struct mode *mode) { *(volatile unsigned *)mode &= 0x18; }

int main(void) {
    struct cell grid[2][3];
    ESCAPE(grid);
    grid[1][2].width = 1;
    ESCAPE(grid);
    BRANCH(grid[1][2].width > 0);
    BRANCH(grid[1][2].height > 0); //~ UninitCondition

    struct mode mode;
    clear_but_hidden(&mode);
    BRANCH(mode.visible == 1);
    BRANCH(mode.hidden == 1); //~ UninitCondition

    union number number;
    ESCAPE(&number);
    BRANCH(number.real > 1); //~ UninitCondition
    ESCAPE(grid); ESCAPE(&mode); ESCAPE(&number);
}
