// Each undefined range of a system call's buffer is listed with its member or padding.
//@ build: gcc -O0 -g
//@ build: clang -O1 -g
//@ log: Undefined at bytes 1 to 3 of the buffer: padding after packet.kind
//@ log: Undefined at bytes 8 to 11 of the buffer: packet.checksum (int)
//@ log: Undefined at bytes 14 to 19 of the buffer: packet.text (char[8])
#include "../use.h"
#include <unistd.h>

struct packet { char kind; int length, checksum; char text[8]; };

int main(void) {
    struct packet packet;
    ESCAPE(&packet);
    packet.kind = packet.length = packet.text[0] = packet.text[1] = 1;
    int ends[2];
    return pipe(ends) || write(ends[1], &packet, sizeof packet) < 0; //~ SyscallParam
}
