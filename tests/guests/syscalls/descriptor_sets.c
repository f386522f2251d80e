// select reads each bit below its count, and no other.
#include "../linux.h"
#include <sys/select.h>

#define NOW &(struct timeval){0, 0}

// A fresh set in which only the first bits are cleared.
static fd_set *cleared_below(int count) {
    unsigned char *set = malloc(256);
    for (int bit = 0; bit < count; bit++) set[bit / 8] &= ~(1 << bit % 8);
    return (fd_set *)set;
}

int main(void) {
    for (int count = 0; count < 70; count++) select(count, cleared_below(count), NULL, NULL, NOW);
    select(1, cleared_below(0), NULL, NULL, NOW);   //~ SyscallParam
    select(7, NULL, cleared_below(6), NULL, NOW);   //~ SyscallParam
    select(67, NULL, NULL, cleared_below(66), NOW); //~ SyscallParam
    pselect(3, cleared_below(2), NULL, NULL, &(struct timespec){0, 0}, NULL); //~ SyscallParam
    syscall(SYS_select, 3, cleared_below(2), NULL, NULL, NOW);                //~ SyscallParam

    // Linux cuts the count to the size of the descriptor table.
    select(2000, cleared_below(FD_SETSIZE), NULL, NULL, NOW);
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    fcntl(0, F_DUPFD, 1500);
    select(1501, cleared_below(FD_SETSIZE), NULL, NULL, NOW); //~ SyscallParam
}
