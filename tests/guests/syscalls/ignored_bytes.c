// Padding, unused arguments and data that the kernel only hands back may be undefined.
#include "../linux.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/un.h>

#define FRESH(type, name) type *name = malloc(sizeof *name)

int main(void) {
    FRESH(struct sockaddr_in, internet);
    internet->sin_family = AF_INET;
    internet->sin_port = 0;
    internet->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    SHOW(bind(socket(AF_INET, SOCK_DGRAM, 0), (void *)internet, sizeof *internet));

    FRESH(struct sockaddr_un, local);
    local->sun_family = AF_UNIX;
    strcpy(local->sun_path, "no-such-socket");
    SHOW(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)local, sizeof *local));

    FRESH(long, unused);
    int file = memfd_create("locked", 0);
    SHOW(syscall(SYS_fcntl, file, F_GETFD, *unused));
    SHOW(syscall(SYS_openat, AT_FDCWD, "no-such-file", O_RDONLY, *unused));
    FRESH(struct flock, lock);
    lock->l_type = F_WRLCK;
    lock->l_whence = SEEK_SET;
    lock->l_start = lock->l_len = 0;
    SHOW(fcntl(file, F_SETLK, lock));

    FRESH(struct epoll_event, event);
    event->events = EPOLLIN;
    event->data.fd = 5;
    int ends[2];
    pipe(ends);
    SHOW(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, ends[0], event));

    FRESH(struct pollfd, polled);
    polled->fd = ends[1];
    polled->events = POLLOUT;
    SHOW(poll(polled, 1, 0));
    SHOW(polled->revents);

    struct timespec *times = malloc(2 * sizeof *times);
    times[0].tv_nsec = UTIME_NOW;
    times[1].tv_nsec = UTIME_OMIT;
    SHOW(futimens(file, times));
}
