// Where the types do not establish a name, there is none: a header is not an array of headers, and
// the members of a union cannot be told apart.
//@ not-log: header[
//@ not-log: cell.whole
//@ not-log: cell.real
//@ not-log: was never written
#include "../use.h"

struct header { long length; };
struct cell { int kind; union { int whole; float real; }; };

int main(void) {
    struct header *header = fresh(sizeof *header + 13);
    header->length = 13;
    BRANCH(((char *)(header + 1))[2]); //~ UninitCondition
    header = fresh(sizeof *header + 16);
    BRANCH(((char *)(header + 1))[2]); //~ UninitCondition

    struct cell cell;
    cell.kind = 1;
    ESCAPE(&cell);
    BRANCH(cell.whole); //~ UninitCondition
}
