// Origins can be switched off.
//@ options: --track-origins=no
//@ not-log: was created by
#include "../use.h"

int main(void) {
    BRANCH(*(int *)fresh(4)); //~ UninitCondition
}
