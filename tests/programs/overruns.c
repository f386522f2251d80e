// Writes past a local array, and reads a local whose function has returned.
static void bump(int *slots, int at) {
    slots[at] = 1; // store
}

static int *escape(void) {
    int gone = 3; // gone
    int *volatile pointer = &gone;
    return pointer;
}

int main(int argc, char **argv) {
    int counts[9] = {0}; // counts
    int last = 8 + argc; // index
    bump(counts, last);
    int *dangling = escape();
    return *dangling == 12345;
}
