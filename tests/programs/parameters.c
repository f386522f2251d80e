// System call parameters whose names in suppressions are irregular.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

int main(void) {
    int pair[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
    char *fresh = malloc(64);
    send(pair[0], fresh, 4, 0);
    setsockopt(pair[0], SOL_SOCKET, SO_REUSEADDR, fresh, 4);
    writev(pair[0], &(struct iovec){fresh, 4}, 1);
    fresh[1] = 0;
    open(fresh, O_RDONLY | O_DIRECTORY);
    free(fresh);
}
