// Each argument gives some undefined bits another past.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct options {
    int width, depth;
    char name[8];
};

static volatile int sink;

static void dawdle(int rounds) {
    while (rounds--) sink += rounds;
}

static void configure(struct options *out, int is_deep) { // frame
    struct options local;
    local.width = 80; // width
    if (is_deep) local.depth = 3;
    dawdle(100000);
    *out = local; // hand over
}

static int leaf(void) { // leaf
    int never;
    return never + 1;
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "stack")) {
        static struct options options;
        configure(&options, 1);
        configure(&options, 0);
        dawdle(3000000);
        int doubled = 2 * options.depth; // double
        if (doubled > 4) puts("deep");
    } else if (!strcmp(arguments[1], "leaf")) {
        int result = leaf(); // result
        if (result == 5) puts("five");
    } else if (!strcmp(arguments[1], "loop")) {
        long *pair = malloc(2 * sizeof *pair), spare;
        pair[0] = 1;
        for (int round = 0; round < 20001; round++) {
            spare = pair[0]; // swap
            pair[0] = pair[1];
            pair[1] = spare;
        }
        if (pair[0] == 5) puts("five");
    } else if (!strcmp(arguments[1], "child")) {
        char *text = malloc(4), copy[4]; // text
        free(text + 1);
        if (fork() == 0) {
            memcpy(copy, text, count + 2); // copy
            _exit(strlen(copy) == 77);
        }
        wait(NULL);
    }
}
