// Errors that Valgrind's suppressions spell in another way, each beside a similar one that they do not cover.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    void *(*volatile copy)(void *, const void *, size_t) = memcpy, *(*volatile fill)(void *, int, size_t) = memset;
    char *stale = malloc(48), *fresh = malloc(4), saved[48];
    free(stale);
    copy(saved, stale, 48);
    fill(stale, 1, 48);
    *stale = 0;

    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    struct mmsghdr batch = {{.msg_iov = &(struct iovec){fresh, 4}, .msg_iovlen = 1}};
    sendmmsg(ends[0], &batch, 1, 0);
    sendmsg(ends[0], &batch.msg_hdr, 0);

    close(ends[0]);
    close(ends[0]);
    write(ends[0], "", 0);
}
