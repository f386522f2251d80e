// A copy is not said to be unwritten, and the origin names the variable that was, though its frame is gone.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -g
//@ build: clang -O0 -g
//@ build: clang -O2 -g
//@ log: current.timeout (int) holds an uninitialised value
//@ log: It is defaults.timeout (int), declared at copies.c:19
//@ not-log: never written
#include "../use.h"

struct settings { int port, timeout, backlog, workers; };
struct settings current;

NOINLINE static void set_port(struct settings *settings) {
    settings->port = 80; ESCAPE(settings);
}

NOINLINE static void load(void) { //~ origin
    struct settings defaults;
    set_port(&defaults);
    current = defaults;
}

int main(void) {
    load();
    ESCAPE(&current);
    BRANCH(current.timeout > 0); //~ UninitCondition
}
