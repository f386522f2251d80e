// One member is left out among many that are written.
#include <stdio.h>
#include <stdlib.h>

struct parser { long tables[24], before; char is_strict, is_quiet; long after, marks[8]; };

__attribute__((noipa)) static void start(volatile struct parser *parser) {
    for (int index = 0; index < 24; index++) parser->tables[index] = index;
    parser->before = 1; // before
    parser->is_strict = 1; // word
    parser->after = 2; // after
    for (int index = 0; index < 8; index++) parser->marks[index] = index;
}

int main(void) {
    struct parser *parser = malloc(sizeof *parser);
    start(parser);
    if (parser->is_quiet) puts("quiet");
}
