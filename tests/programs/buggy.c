/* One each of an uninitialised branch, an overrun and a leak. Each argument then does something more. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct peer {
    long id;
    int retry_budget;
};

static void decide(struct peer *peer) {
    if (peer->retry_budget > 0)
        peer->id = 1;
}

static void overrun(char *block) { block[8] = 0; }

static void leak(void) {
    char *volatile lost = malloc(40);
    lost = NULL;
}

int main(int argc, char **argv) {
    struct peer *peer = malloc(sizeof *peer);
    decide(peer);
    free(peer);
    char *block = malloc(8);
    for (int i = 0; i < 3; i++)
        overrun(block);
    leak();
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "crash"))
            *(volatile int *)16 = 0;
        if (!strcmp(argv[i], "fork") && (chdir("/") || fork() == 0))
            block[-1] = 0;
        if (!strcmp(argv[i], "close-all"))
            closefrom(0);
        wait(NULL);
    }
    free(block);
    puts("done");
    return 0;
}
