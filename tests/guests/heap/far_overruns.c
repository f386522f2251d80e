// The gap after a block grows with it, so the element after an array's last is not in the next block.
//@ build: gcc -O1 -g
//@ log: 304 bytes after a block of size 2,000 alloc'd
//@ log: 6,000 bytes after a block of size 200,000 alloc'd
//@ log: 100 bytes before a block of size 2,000 alloc'd
#include <stdlib.h>

static volatile char *volatile blocks[4];

int main(void) {
    for (int at = 0; at < 4; at++) blocks[at] = calloc(1, at < 2 ? 2000 : 200000);
    blocks[0][2000 + 304] = 1;    //~ InvalidWrite
    blocks[1][-100] = 1;          //~ InvalidWrite
    blocks[2][200000 + 6000] = 1; //~ InvalidWrite
}
