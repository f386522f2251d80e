// Requests with wild pointers and lengths neither crash nor hang the emulator.
//@ status: 0
#include "request.h"

int main(void) {
    char bits[8];
    send_request(NULL);
    REQUEST(MAKE_NOACCESS, 1L << 43, 1L << 42);
    REQUEST(MAKE_UNDEFINED, 1L << 46, -1L);
    REQUEST(MALLOCLIKE, -16L, 1L << 62, 1L << 62);
    REQUEST(PRINTF, 8, 8);
    REQUEST(COUNT_LEAKS, 8, -1L, 1L << 46, 0);
    REQUEST(TOOL_NAME, 1L << 46, 64);
    EXPECT(REQUEST(GET_VBITS, bits, 1L << 46, 8) == 3);
    EXPECT(REQUEST(SET_VBITS, bits, bits, -1L) == 3);
}
