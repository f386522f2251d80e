// A close that lingers holds up no other thread, and a thread that only makes calls soon gives way.
//@ build: gcc -g -pthread
//@ stdout: all arrived: 1
//@ stdout: closed before the time was up: 1
//@ stdout: gave way: 1
#include "../linux.h"
#include <netinet/in.h>

static char block[1 << 16];
static volatile int is_closing, has_run;

static void *count_bytes(void *fd) {
    long total = 0;
    while (!is_closing) usleep(1000);
    usleep(20000);
    for (long got; (got = read((long)fd, block, sizeof block)) > 0;) total += got;
    return (void *)total;
}

static void *note_run(void *unused) {
    has_run = 1;
    return unused;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), out = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)&address, sizeof address);
    getsockname(listener, (void *)&address, &(socklen_t){sizeof address});
    listen(listener, 1);
    connect(out, (void *)&address, sizeof address);
    long in = accept(listener, NULL, NULL), sent = 0;
    for (long put; (put = send(out, block, sizeof block, MSG_DONTWAIT)) > 0;) sent += put;
    setsockopt(out, SOL_SOCKET, SO_LINGER, &(struct linger){1, 30}, sizeof(struct linger));
    pthread_t reader = start(count_bytes, (void *)in);
    time_t began = time(NULL);
    is_closing = 1;
    close(out);
    printf("all arrived: %d\n", join(reader) == sent);
    printf("closed before the time was up: %d\n", time(NULL) - began < 29);

    int calls = 0;
    pthread_t other = start(note_run, NULL);
    while (!has_run) calls++, getppid();
    printf("gave way: %d\n", calls < 1000);
    join(other);
}
