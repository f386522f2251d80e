// Where the types do not establish a name, there is none: a header is not an array of headers, and
// two unwritten bit fields in one byte cannot be told apart.
//@ not-log: header[
//@ not-log: flags.first
//@ not-log: flags.second
#include "../use.h"

struct header { long length; };
struct flags { unsigned first : 1, second : 1; };

int main(void) {
    struct header *header = fresh(sizeof *header + 13);
    header->length = 13;
    BRANCH(((char *)(header + 1))[2]); //~ UninitCondition

    struct flags flags;
    ESCAPE(&flags);
    BRANCH(flags.second); //~ UninitCondition
}
