// A long list does not exhaust the search, whether it is reachable or lost.
//@ options: --leak-check=full
//@ log: indirectly lost: 799,992 bytes in 99,999 blocks
//@ log: still reachable: 800,000 bytes in 100,000 blocks
#include "../use.h"

static NOINLINE void *list(void) {
    void **head = NULL;
    for (int count = 0; count < 100000; count++) {
        void **node = malloc(sizeof *node); //~ Leak_DefinitelyLost
        *node = head, head = node;
    }
    return head;
}

void *kept;

int main(void) {
    list();
    kept = list();
}
