// What a request forbids on the stack is undefined, and does not outlive its frame.
//@ status: 0
#include <unistd.h>
#include "request.h"

static void fenced(void) {
    volatile char arena[512] = {0};
    REQUEST(MAKE_NOACCESS, arena, sizeof arena);
    EXPECT(!arena[9]); //~ UninitCondition
}

static void later(void) {
    char directory[400];
    EXPECT(getcwd(directory, sizeof directory) && directory[0] == '/');
}

int main(void) {
    fenced();
    later();
}
