// The symbol table is enough to find an overrun of a global.
//@ build: gcc -O2 -fno-builtin -w
//@ elsewhere: InvalidWrite
//@ log: is 0 bytes after inbox (20 bytes)
#include <string.h>

char inbox[20];

int main(void) {
    strcpy(inbox, "twenty letters long!");
}
