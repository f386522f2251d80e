// A write that only partly fits at once still waits for the rest, and counts all of it.
//@ build: gcc -O2 -g -pthread
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static unsigned char text[1 << 19];

static void *drain(void *fd) {
    unsigned char part[5000];
    size_t sum = 0;
    for (ssize_t got; (got = read(*(int *)fd, part, sizeof part)) > 0;)
        for (ssize_t at = 0; at < got; at += 1)
            sum = sum * 31 + part[at];
    return (void *)sum;
}

int main(void) {
    for (size_t at = 0; at < sizeof text; at += 1000)
        text[at] = at / 1000;
    for (int is_socket = 0; is_socket < 2; is_socket++) {
        int ends[2];
        pthread_t reader;
        void *sum;
        if (is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends))
            return 1;
        pthread_create(&reader, NULL, drain, ends);
        ssize_t written = is_socket ? send(ends[1], text, sizeof text, 0) : write(ends[1], text, sizeof text);
        close(ends[1]);
        pthread_join(reader, &sum);
        printf("%zd %p\n", written, sum);
    }
}
