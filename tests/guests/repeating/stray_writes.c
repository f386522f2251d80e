// Calls write more than they say, and even when they fail.
#include "../linux.h"
#include <linux/capability.h>
#include <linux/filter.h>

static void ignore(int signal, siginfo_t *info, void *context) {}

int main(void) {
    struct __user_cap_header_struct header = {0};
    SHOW(syscall(SYS_capget, &header, &(struct __user_cap_data_struct[2]){0}));
    SHOW(header.version);

    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    socklen_t size = 0;
    getsockopt(ends[0], SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    SHOW(size);

    static struct sock_filter filter[100], copy[100];
    for (int index = 0; index < 100; index++) filter[index] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, index);
    setsockopt(ends[1], SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){100, filter}, sizeof(struct sock_fprog));
    getsockopt(ends[1], SOL_SOCKET, SO_GET_FILTER, copy, &(socklen_t){100});
    SHOW(copy[99].k);

    // The alarm interrupts the wait, which has cleared the events by then.
    struct pollfd entry = {ends[0], POLLIN, 7};
    handle(SIGALRM, ignore, 0);
    ualarm(20000, 20000);
    SHOW(poll(&entry, 1, -1));
    ualarm(0, 0);
    SHOW(entry.revents);
}
