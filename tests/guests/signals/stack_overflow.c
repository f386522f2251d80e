// Running off the main stack is fatal, and the message says how to get a larger one.
//@ options: --main-stacksize=262144
//@ log: Process terminating with default action of signal 11 (SIGSEGV)
//@ log: --main-stacksize=
//@ status: signal 11
#include "../linux.h"

static int descend(int depth) { return descend(depth + 1) + 1; }

int main(void) { return descend(0); }
