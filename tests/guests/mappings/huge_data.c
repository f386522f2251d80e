// The break lies above static data that passes its usual place.
//@ build: gcc -g -mcmodel=medium
#include "../linux.h"

static char huge[9l << 29];

int main(void) {
    huge[sizeof huge - 1] = 1;
    char *more = sbrk(1);
    SHOW(more >= huge + sizeof huge && more != (char *)-1);
}
