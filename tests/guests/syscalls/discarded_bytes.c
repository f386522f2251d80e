// With MSG_TRUNC, TCP counts bytes without writing them. Other sockets write those that fit.
#include "../linux.h"
#include <netinet/in.h>

static int ends[2];

static void connect_by_tcp(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) abort();
    getsockname(listener, (void *)&address, &(socklen_t){sizeof address});
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(ends[1], (void *)&address, sizeof address)) abort();
    ends[0] = accept(listener, NULL, NULL);
}

enum { RECV, RECVMSG, RECVMMSG };

static char last_byte_received(int how, int flags) {
    char *buffer = malloc(4);
    struct mmsghdr entry = {.msg_hdr = {.msg_iov = &(struct iovec){buffer, 4}, .msg_iovlen = 1}};
    write(ends[1], "four", 4);
    if (how == RECV) entry.msg_len = recv(ends[0], buffer, 4, flags);
    if (how == RECVMSG) entry.msg_len = recvmsg(ends[0], &entry.msg_hdr, flags);
    if (how == RECVMMSG) recvmmsg(ends[0], &entry, 1, flags, NULL);
    if (entry.msg_len != 4) abort();
    return buffer[3];
}

int main(void) {
    connect_by_tcp();
    USE(last_byte_received(RECV, MSG_TRUNC));     //~ UninitCondition
    USE(last_byte_received(RECVMSG, MSG_TRUNC));  //~ UninitCondition
    USE(last_byte_received(RECVMMSG, MSG_TRUNC)); //~ UninitCondition
    for (int how = RECV; how <= RECVMMSG; how++) USE(last_byte_received(how, 0));
    write(ends[1], "four", 4);
    recv(ends[0], NULL, 4, MSG_TRUNC);

    for (int type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
        socketpair(AF_UNIX, type, 0, ends);
        for (int how = RECV; how <= RECVMMSG; how++) USE(last_byte_received(how, MSG_TRUNC));
    }
    recv(ends[0], NULL, 4, MSG_TRUNC | MSG_DONTWAIT); //~ SyscallParam
}
