// Unoptimised code branches only where its source does, so there a harmless branch is a bug too.
//@ build: gcc -O0 -g
//@ build: clang -O0 -g
//@ build: gcc -O0 -g -fomit-frame-pointer
#include "../use.h"

static int has_sign(const char *text, int length) {
    int found = 0;
    if (text[0] == '-' && length > 0) found = 1; //~ UninitCondition
    return found;
}

int main(int argc, char **argv) {
    double unset;
    char text[16];
    ESCAPE(&unset);
    if (unset > 2 && argc > 1) return 1; //~ UninitCondition
    return has_sign(text, argc - 1);
}
