// A pointer that was never set is called that, in a leaf function's red zone too.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ log: cursor (const char *) is an uninitialised pointer
//@ log: It is cursor (const char *), declared at pointer.c:11
#include "../use.h"

NOINLINE static void leave_a_pointer(void) { const char *volatile left = "valid"; }

NOINLINE static int first_letter(void) {
    const char *cursor;
    return *cursor; //~ UninitValue
}

int main(void) {
    leave_a_pointer();
    first_letter();
}
