// A read that faults has filled the start of its buffer.
#include "../linux.h"

int main(void) {
    char *buffer = pages(2, MAP_PRIVATE);
    int ends[2];
    pipe(ends), write(ends[1], "abcd", 4);
    mprotect(buffer + 4096, 4096, PROT_READ);
    SHOW(read(ends[0], buffer + 4094, 4)); //~ SyscallParam
    SHOW(buffer[4094]);
}
