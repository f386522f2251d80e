// A leaf function's local that a request makes undefined has that request as its origin.
//@ build: gcc -O2 -g
//@ log: created by a client request
#include "../use.h"
#include "request.h"

int main(void) {
    volatile int key = 5;
    REQUEST(MAKE_UNDEFINED, &key, sizeof key);
    BRANCH(key > 3); //~ UninitCondition
}
