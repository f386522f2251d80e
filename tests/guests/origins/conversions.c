// A conversion's result has the origin of its operand, not of what its register held before.
//@ log: It is bytes 4 to 7 of that 8-byte block
//@ not-log: 24-byte block
#include "../use.h"

int main(void) {
    double *earlier = fresh(24), wide = *earlier;
    float *narrow = fresh(8);
    __asm__("cvtss2sd %1, %0" : "+x"(wide) : "x"(narrow[1]));
    // The copy keeps the origin, but cannot be traced back to the load.
    static volatile double copy;
    copy = wide;
    BRANCH(copy > 1); //~ UninitCondition
}
