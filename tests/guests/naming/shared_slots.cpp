// A variable that only shares a stack slot with the unwritten one is not named, as the value or its origin.
//@ build: g++ -O2 -g
//@ build: clang++ -O2 -g
//@ log: order.amount (int) was never written
//@ not-log: receipt
//@ not-log: padding
#include <cstdio>
#include "../use.h"

struct Order { int id = 1, amount; char text[40]; Order() {} };

NOINLINE void place(const Order &order) {
    BRANCH(order.amount); //~ UninitCondition
}

NOINLINE void touch(void *bytes) { ESCAPE(bytes); }

NOINLINE void after_temporary() {
    place(Order());
    int receipt[12] = {};
    touch(receipt);
}

NOINLINE void after_block() {
    int kept;
    {
        int answers[12];
        touch(answers);
        kept = answers[5];
    }
    int receipt[12];
    touch(receipt);
    BRANCH(kept & 6); //~ UninitCondition
    touch(receipt);
}

int main() {
    after_temporary();
    after_block();
}
