// Two processes write by turns to far-apart pages of a large shared area: fresh ones, and those beside used ones.
//@ options: --child-silent-after-fork=yes
#include "../linux.h"

enum { PAGES = 16384, ROUNDS = 24 };

int main(void) {
    char *area = pages(PAGES, MAP_SHARED);
    int there[2], back[2];
    pipe(there), pipe(back);
    pid_t child = fork();
    long sum = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char *place = area + (round % 6 * 2731 + round / 12) * 4096, byte = 0;
        if (child == 0) read(there[0], &byte, 1), place[1] = place[0] + 1, write(back[1], &byte, 1);
        else place[0] = round + 1, write(there[1], &byte, 1), read(back[0], &byte, 1), sum = 3 * sum + place[1];
    }
    if (child == 0) _exit(0);
    SHOW(status_of(child));
    SHOW(sum);
}
