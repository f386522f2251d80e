// Marking memory, checking it, and reading and writing its shadow.
//@ status: 0
//@ log: created by a client request
//@ log: Undefined at bytes 2 to 3 of the buffer
//@ log: 5 bytes inside a ring slot of size 8 client-defined
#include "request.h"

static volatile unsigned char bytes[16];

int main(void) {
    REQUEST(MAKE_UNDEFINED, bytes + 2, 2); //~ origin
    EXPECT(REQUEST(CHECK_ADDRESSABLE, bytes, 16) == 0);
    EXPECT(REQUEST(CHECK_DEFINED, bytes, 16) == (long)(bytes + 2)); //~ ClientCheck

    unsigned char bits[4] = {0x0f, 0, 0, 0};
    EXPECT(REQUEST(SET_VBITS, bytes, bits, 1) == 1 && REQUEST(GET_VBITS, bytes, bits, 4) == 1);
    EXPECT(bits[0] == 0x0f && bits[1] == 0 && bits[2] == 0xff);
    EXPECT(!(bytes[0] & 0xf0));
    EXPECT(!(bytes[0] & 1)); //~ UninitCondition

    long handle = REQUEST(CREATE_BLOCK, bytes + 8, 8, "ring slot");
    REQUEST(MAKE_NOACCESS, bytes + 8, 8);
    bytes[13] = 1; //~ InvalidWrite
    EXPECT(REQUEST(GET_VBITS, bytes + 6, bits, 4) == 3);
    EXPECT(REQUEST(DISCARD_BLOCK, 0, handle) == 0 && REQUEST(DISCARD_BLOCK, 0, handle) == 1);

    REQUEST(DEFINE_IF_ADDRESSABLE, bytes, 16);
    EXPECT(REQUEST(CHECK_DEFINED, bytes, 16) == (long)(bytes + 8)); //~ ClientCheck
    REQUEST(MAKE_DEFINED, bytes, 16);
    EXPECT(REQUEST(CHECK_DEFINED, bytes, 16) == 0);
    EXPECT(REQUEST(COUNT_ERRORS) == 4);
}
