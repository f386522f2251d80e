// Calls that fail can still have written.
#include "../linux.h"
#include <linux/capability.h>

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

    // The alarm interrupts the wait, which has cleared the events by then.
    struct pollfd entry = {ends[0], POLLIN, 7};
    handle(SIGALRM, ignore, 0);
    ualarm(20000, 20000);
    SHOW(poll(&entry, 1, -1));
    ualarm(0, 0);
    SHOW(entry.revents);
}
