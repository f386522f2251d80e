// With --modify-fds, a closed descriptor's number is not reused, so a stale copy of it is caught.
//@ options: --track-fds=bad --modify-fds=yes
//@ stdout: reused 0, flags 1 0, standard input 0, after many 1
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

int main(void) {
    int stale = open("/dev/null", O_WRONLY | O_CLOEXEC), flags = fcntl(stale, F_GETFD);
    close(stale);
    int fresh = open("/dev/null", O_WRONLY);
    write(stale, "x", 1); //~ FdBadUse
    close(0);
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    int input = open("/dev/null", O_RDONLY);
    // The numbers run out, and start again from the top.
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){12, limit.rlim_max});
    for (int i = 0; i < 12; i++)
        close(open("/dev/null", O_RDONLY));
    printf("reused %d, flags %d %d, standard input %d, after many %zd\n", stale == fresh, flags,
           fcntl(fresh, F_GETFD), input, write(fresh, "x", 1));
}
