// putenv keeps its whole string, although it reads only the name.
//@ build: gcc -O0 -g
//@ build: gcc -O0 -g -static
//@ status: 0
#include <stdlib.h>
#include <string.h>

int main(void) {
    putenv(strcpy(malloc(40), "RIGHT=value"));
    putenv(memcpy(malloc(40), "UNWRITTEN=value", 15)); //~ UninitCondition
    putenv(memcpy(malloc(11), "SHORT=value", 11));     //~ InvalidRead
    clearenv();
}
