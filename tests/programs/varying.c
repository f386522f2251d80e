// Each argument does something whose outcome differs from run to run, or is out of a recording's reach.
#include "linux.h"
#include <sys/random.h>

static volatile unsigned counter;

static void *race(void *unused) {
    for (int round = 0; round < 300000; round++) counter = counter * 31 + round;
    return unused;
}

int main(int count, char **arguments) {
    const char *task = arguments[1];
    if (!strcmp(task, "world")) {
        unsigned random;
        getrandom(&random, sizeof random, 0);
        sleep(86400);
        poll(NULL, 0, 3600 * 1000);
        pthread_t first = start(race, NULL), second = start(race, NULL);
        join(first), join(second);
        printf("day %ld, process %d\nrandom %u\nrace %u\n", time(NULL) / 86400, getpid(), random, counter);
    } else if (!strcmp(task, "compute")) {
        for (int round = atoi(arguments[2]); round; round--) race(NULL);
    } else if (!strcmp(task, "die")) {
        dprintf(1, "last words\n");
        kill(getpid(), SIGKILL);
    } else if (!strcmp(task, "files")) {
        char line[32] = "";
        fgets(line, sizeof line, fopen("input", "r"));
        dprintf(creat("output", 0600), "%s", line);
        SHOW(unlink("input"));
        printf("%s", line);
    } else if (!strcmp(task, "rewrite")) {
        int file = open("input", O_RDWR);
        char *text = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
        usleep(20000);
        pwrite(file, "new", 3, 0);
        write(1, text, 4);
    } else if (!strcmp(task, "send")) {
        char *message = malloc(8);
        message[0] = 'a';
        write(open("/dev/null", O_WRONLY), message, 2); // send
    }
}
