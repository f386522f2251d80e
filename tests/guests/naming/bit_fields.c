// Among unwritten bit fields that share a word, the one that the branch tested is named.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -gdwarf-4
//@ build: clang -O0 -g
//@ build: clang -O2 -g
//@ log: flags.second (unsigned int) was never written
//@ log: flags.level (unsigned int) was never written
//@ log: flags.wide (unsigned int) was never written
//@ not-log: flags.first
#include "../use.h"

struct flags { unsigned first : 1, second : 1, level : 6, spare : 10, wide : 11; };

int main(void) {
    struct flags flags;
    ESCAPE(&flags);
    BRANCH(flags.second);     //~ UninitCondition
    ESCAPE(&flags);
    BRANCH(flags.level == 3); //~ UninitCondition
    ESCAPE(&flags);
    BRANCH(flags.wide == 9);  //~ UninitCondition
}
