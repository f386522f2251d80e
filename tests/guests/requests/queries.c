// Requests that only answer, and one that nobody knows.
//@ status: 0
#include "request.h"
#include <string.h>

int main(void) {
    char name[16], stack[64];
    EXPECT(REQUEST(RUNNING) == 1 && REQUEST(REPLACES_MALLOC) == 1);
    EXPECT(REQUEST(TOOL_NAME, name, sizeof name) == 9 && !strcmp(name, "memcheck"));
    EXPECT(REQUEST(TOOL_NAME, name, 4) == 9 && !strcmp(name, "mem"));
    EXPECT(REQUEST(0x48470000) == UNANSWERED);
    EXPECT(REQUEST(MAKE_DEFINED, NULL, 0) == -1);
    EXPECT(REQUEST(DISCARD_TRANSLATIONS, main, 64) == 0);
    EXPECT(REQUEST(STACK_REGISTER, stack + sizeof stack, stack) == 1);
    EXPECT(REQUEST(STACK_REGISTER, stack, stack + 8) == 2);
    EXPECT(REQUEST(MONITOR, "no such command") == 1);
    EXPECT(REQUEST(COUNT_ERRORS) == 0);
}
