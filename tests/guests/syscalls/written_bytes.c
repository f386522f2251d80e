// The kernel defines what it wrote, and not the rest of a buffer.
#include "../linux.h"
#include <sys/epoll.h>

int main(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    char *first = malloc(4), *second = malloc(4);
    write(ends[1], "sixsix", 6);
    readv(ends[0], (struct iovec[]){{first, 4}, {second, 4}}, 2);
    USE(first[3] + second[1]);
    USE(second[2]); //~ UninitCondition

    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    getsockname(ends[0], (void *)&address, &length);
    USE(address.ss_family);
    USE(((char *)&address)[length]); //~ UninitCondition

    int epoll = epoll_create1(0);
    struct epoll_event *events = malloc(2 * sizeof *events);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){.events = EPOLLOUT});
    epoll_wait(epoll, events, 2, -1);
    USE(events[0].events);
    USE(events[1].events); //~ UninitCondition

    int *status = malloc(sizeof *status);
    waitpid(-1, status, WNOHANG);
    USE(*status); //~ UninitCondition
}
