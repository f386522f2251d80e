// Each call gets its buffer at many lengths and alignments, across and at the ends of pages, with
// one flawed byte in it or beside it. The sizes come from the system's headers. A flaw is reported
// exactly if the kernel uses that byte, and afterwards exactly the bytes that it wrote are defined.
//@ build: gcc -O1 -g
//@ options: --error-limit=no
//@ status: 0
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "../requests/request.h"

enum { PAGE = 4096, AREA = 2 * PAGE, MARGIN = 8, ANY_SIZE = 0, LONGEST = 1200 };
enum use { READS = 1, WRITES = 2, UPDATES = 3 };
enum flaw { NONE, UNADDRESSABLE, UNDEFINED };

/* Two pages, with nothing mapped after them. */
static char *area;
static char *buffer;
static long size, errors_before;
static enum flaw flaw;
static long flawed;

static long below(long limit) {
    static unsigned long state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static __attribute__((noinline)) long enter_kernel(long number, long a, long b, long c, long d, long e, long f) {
    return syscall(number, a, b, c, d, e, f); //~ SyscallParam
}
#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
    enter_kernel(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) SYS_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

/* Places a buffer of zeros for the next trial. A struct is tried with each flaw at each of its bytes. */
static int place(int trial, enum use use, long fixed_size) {
    if (trial == (fixed_size ? 2 * fixed_size + 8 : 150)) return 0;
    size = fixed_size ?: 2 + below(trial % 8 ? 140 : LONGEST - 2);
    long ends[] = {AREA, PAGE, PAGE + below(size), AREA - below(64)};
    buffer = area + ends[below(4)] - size;
    if (fixed_size) buffer -= (long)buffer % 4;
    long offsets[] = {-1, size, 0, size - 1, size - 1 - below(size < 16 ? size : 16), below(size)};
    flaw = trial < 4 ? NONE : trial % 2 ? UNDEFINED : UNADDRESSABLE;
    flawed = fixed_size ? trial / 2 - 3 : offsets[below(6)];
    if (buffer + flawed == area + AREA) flaw = NONE;
    REQUEST(MAKE_DEFINED, area, AREA);
    memset(buffer, 0, size);
    return 1;
}

static void spoil(enum use use) {
    REQUEST(MAKE_UNDEFINED, buffer - MARGIN, use == WRITES ? MARGIN + size : MARGIN);
    REQUEST(MAKE_UNDEFINED, buffer + size, MARGIN);
    if (flaw == UNADDRESSABLE) REQUEST(MAKE_NOACCESS, buffer + flawed, 1);
    if (flaw == UNDEFINED) REQUEST(SET_VBITS, buffer + flawed, &(char){1 << below(8)}, 1);
    errors_before = REQUEST(COUNT_ERRORS);
}

static void fail(int line, const char *problem, long offset) {
    fprintf(stderr, "line %d: byte %ld of %ld, with flaw %d at %ld: %s\n", line, offset, size, flaw, flawed, problem);
    exit(1);
}

/* `unread` has a bit for each byte of a struct that the kernel copies but never looks at. */
static void judge(int line, enum use use, unsigned long unread, long written) {
    int is_reported = REQUEST(COUNT_ERRORS) > errors_before, is_inside = flawed >= 0 && flawed < size;
    int is_unread = is_inside && flawed < 64 && unread >> flawed & 1;
    int is_due = is_inside && (flaw == UNADDRESSABLE || flaw == UNDEFINED && use & READS && !is_unread);
    if (is_reported != is_due && !(is_unread && flaw == UNADDRESSABLE)) fail(line, is_due ? "missed" : "reported", flawed);
    if (!(use & WRITES)) return;
    if (written < 0) fail(line, "the call failed", 0);
    if (flaw == UNADDRESSABLE) {
        char ignored;
        if (REQUEST(GET_VBITS, buffer + flawed, &ignored, 1) == 1) fail(line, "now addressable", flawed);
        return;
    }
    static char shadow[MARGIN + LONGEST + 1];
    long end = size + (buffer + size < area + AREA);
    EXPECT(REQUEST(GET_VBITS, buffer - MARGIN, shadow, MARGIN + end) == 1);
    for (long at = -MARGIN; at < end; at++)
        if (!shadow[MARGIN + at] != (at >= 0 && at < written)) fail(line, shadow[MARGIN + at] ? "undefined" : "defined", at);
}

/* `setup` may fill the buffer. `call` gives the number of bytes that the kernel wrote. */
#define TRY(use, fixed_size, unread, setup, call) \
    for (int trial = 0; place(trial, use, fixed_size); trial++) setup, spoil(use), judge(__LINE__, use, unread, call)
#define IN(type, call) TRY(READS, sizeof(type), 0, 0, call)
#define OUT(type, call) TRY(WRITES, sizeof(type), 0, 0, (call) < 0 ? -1 : size)
#define IN_OUT(type, setup, call) TRY(UPDATES, sizeof(type), 0, setup, (call) < 0 ? -1 : size)
#define BYTES_IN(setup, call) TRY(READS, ANY_SIZE, 0, setup, call)
#define BYTES_OUT(setup, call) TRY(WRITES, ANY_SIZE, 0, setup, call)
#define PATH(call) BYTES_IN(memset(buffer, 'x', size - 1), call)
#define AS(type) (*(type *)buffer)
#define BITS(first, count) (((1ul << (count)) - 1) << (first))

static int zeros, nowhere, file, sockets[2];
static char spare[LONGEST];
static struct timespec no_time;

static struct iovec *parts(void) {
    static struct iovec parts[2];
    parts[0] = (struct iovec){spare, 1}, parts[1] = (struct iovec){buffer, size};
    return parts;
}

static struct msghdr *message(void) {
    static struct msghdr message;
    message = (struct msghdr){.msg_iov = parts(), .msg_iovlen = 2};
    return &message;
}

/* Queues a datagram that may be shorter or longer than the buffer. */
static void queue(void) { send(sockets[0], spare, 1 + below(size + 2), 0); }
static void drain(void) { recv(sockets[1], spare, 1, MSG_DONTWAIT); }

static long close_pair(long result) {
    int ends[2];
    REQUEST(SILENCE_THREAD, 1);
    memcpy(ends, buffer, sizeof ends);
    close(ends[0]), close(ends[1]);
    REQUEST(SILENCE_THREAD, -1);
    return result;
}

static void streams(void) {
    BYTES_IN(0, SYS(write, nowhere, buffer, size));
    BYTES_IN(0, SYS(pwrite64, nowhere, buffer, size));
    BYTES_IN(0, SYS(writev, nowhere, parts(), 2));
    BYTES_IN(0, SYS(pwritev, nowhere, parts(), 2));
    BYTES_IN(0, SYS(pwritev2, nowhere, parts(), 2));
    BYTES_IN(drain(), SYS(sendto, sockets[0], buffer, size));
    BYTES_IN(drain(), SYS(sendmsg, sockets[0], message()));
    BYTES_IN(drain(), SYS(sendmmsg, sockets[0], &(struct mmsghdr){*message()}, 1));
    BYTES_IN(0, SYS(setsockopt, -1, SOL_SOCKET, SO_KEEPALIVE, buffer, size));
    BYTES_IN(0, SYS(fsetxattr, -1, "user.a", buffer, size));
    drain();
    BYTES_OUT(0, SYS(read, zeros, buffer, size));
    BYTES_OUT(0, SYS(pread64, file, buffer, size, below(100)));
    BYTES_OUT(0, SYS(preadv, file, parts(), 2, below(99)) - 1);
    BYTES_OUT(0, SYS(preadv2, file, parts(), 2, below(99)) - 1);
    BYTES_OUT(0, SYS(getrandom, buffer, size));
    BYTES_OUT(0, SYS(readlink, "link", buffer, size));
    BYTES_OUT(0, SYS(readlinkat, AT_FDCWD, "link", buffer, size));
    BYTES_OUT(queue(), SYS(read, sockets[1], buffer, size));
    BYTES_OUT(queue(), SYS(readv, sockets[1], parts(), 2) - 1);
    BYTES_OUT(queue(), SYS(recvfrom, sockets[1], buffer, size));
    BYTES_OUT(queue(), SYS(recvmsg, sockets[1], message()) - 1);
    TRY(READS, sizeof(struct iovec), 0, (AS(struct iovec) = (struct iovec){spare, 1}), SYS(writev, nowhere, buffer, 1));
    TRY(READS, sizeof(struct iovec), 0, (AS(struct iovec) = (struct iovec){spare, 1}), SYS(readv, zeros, buffer, 1));
    IN_OUT(off_t, 0, SYS(sendfile, nowhere, file, buffer, 1));
}

static void paths(void) {
    PATH(SYS(open, buffer, O_RDONLY));
    PATH(SYS(openat, AT_FDCWD, buffer, O_RDONLY));
    PATH(SYS(access, buffer, F_OK));
    PATH(SYS(stat, buffer, spare));
    PATH(SYS(chdir, buffer));
    PATH(SYS(chmod, buffer, 0600));
    PATH(SYS(unlink, buffer));
    PATH(SYS(rename, "absent", buffer));
    PATH(SYS(readlink, buffer, spare, 1));
    PATH(SYS(execve, buffer, &(char *){NULL}, &(char *){NULL}));
    PATH(SYS(execve, "link", ((char *[]){"name", buffer, NULL}), &(char *){NULL}));
    PATH(SYS(execve, "link", ((char *[]){"name", NULL}), ((char *[]){buffer, NULL})));
}

static void files(void) {
    OUT(struct stat, SYS(fstat, file, buffer));
    OUT(struct stat, SYS(stat, ".", buffer));
    OUT(struct stat, SYS(lstat, ".", buffer));
    OUT(struct stat, SYS(newfstatat, AT_FDCWD, ".", buffer));
    OUT(struct statx, SYS(statx, AT_FDCWD, ".", 0, STATX_SIZE, buffer));
    OUT(struct statfs, SYS(fstatfs, file, buffer));
    OUT(struct statfs, SYS(statfs, ".", buffer));
    OUT(int[2], close_pair(SYS(pipe2, buffer)));
    OUT(int[2], close_pair(SYS(socketpair, AF_UNIX, SOCK_STREAM, 0, buffer)));
    OUT(int, SYS(ioctl, sockets[0], FIONREAD, buffer));
    IN(int, SYS(ioctl, sockets[0], FIONBIO, buffer));
    OUT(struct f_owner_ex, SYS(fcntl, file, F_GETOWN_EX, buffer));
    TRY(READS, sizeof(struct flock), BITS(4, 4) | BITS(24, 8), 0, SYS(fcntl, file, F_SETLK, buffer));
    IN(struct timespec[2], SYS(utimensat, file, NULL, buffer));
    IN(struct timeval[2], SYS(utimes, "absent", buffer));
    IN(int, SYS(setsockopt, sockets[0], SOL_SOCKET, SO_KEEPALIVE, buffer, size));
    OUT(int, SYS(getsockopt, sockets[0], SOL_SOCKET, SO_TYPE, buffer, &(socklen_t){size}));
    IN_OUT(socklen_t, AS(socklen_t) = 50, SYS(getsockname, sockets[0], spare, buffer));
    TRY(WRITES, 16, 0, 0, SYS(getsockname, sockets[0], buffer, &(socklen_t){size}) + sizeof(sa_family_t));
    TRY(READS, sizeof(struct pollfd), BITS(6, 2), AS(struct pollfd).fd = nowhere, SYS(poll, buffer, 1));
    IN(long[2], SYS(select, 128, NULL, buffer, NULL, &(struct timeval){0}));
    IN(struct timeval, SYS(select, 0, NULL, NULL, NULL, buffer));
    IN(struct timespec, SYS(ppoll, NULL, 0, buffer, NULL, 8));
    TRY(READS, sizeof(struct epoll_event), BITS(4, 8), 0, SYS(epoll_ctl, -1, EPOLL_CTL_ADD, file, buffer));
}

static void process(void) {
    OUT(struct utsname, SYS(uname, buffer));
    OUT(struct sysinfo, SYS(sysinfo, buffer));
    OUT(struct tms, SYS(times, buffer));
    OUT(struct rusage, SYS(getrusage, RUSAGE_SELF, buffer));
    OUT(struct rlimit, SYS(getrlimit, RLIMIT_NOFILE, buffer));
    OUT(struct rlimit, SYS(prlimit64, 0, RLIMIT_STACK, NULL, buffer));
    IN(struct rlimit, SYS(setrlimit, RLIMIT_CORE, buffer));
    IN(struct rlimit, SYS(prlimit64, 0, RLIMIT_CORE, buffer));
    OUT(uid_t, SYS(getresuid, spare, spare, buffer));
    OUT(unsigned, SYS(getcpu, buffer));
    OUT(struct sched_param, SYS(sched_getparam, 0, buffer));
    IN(struct sched_param, SYS(sched_setparam, 0, buffer));
    TRY(WRITES, 128, 0, 0, SYS(sched_getaffinity, 0, size, buffer));
    TRY(WRITES, 200, 0, 0, SYS(getcwd, buffer, size));
    OUT(char[16], SYS(prctl, PR_GET_NAME, buffer));
    OUT(long, SYS(arch_prctl, ARCH_GET_FS, buffer));
    IN(int, SYS(futex, buffer, FUTEX_WAIT_PRIVATE, 1));
    IN(struct timespec, SYS(futex, &(int){0}, FUTEX_WAIT_PRIVATE, 1, buffer));
}

static void time_and_signals(void) {
    OUT(time_t, SYS(time, buffer));
    OUT(struct timeval, SYS(gettimeofday, buffer));
    OUT(struct timespec, SYS(clock_gettime, CLOCK_MONOTONIC, buffer));
    OUT(struct timespec, SYS(clock_getres, CLOCK_MONOTONIC, buffer));
    IN(struct timespec, SYS(nanosleep, buffer));
    IN(struct timespec, SYS(clock_nanosleep, CLOCK_MONOTONIC, 0, buffer));
    OUT(struct itimerval, SYS(getitimer, ITIMER_REAL, buffer));
    IN(struct itimerval, SYS(setitimer, ITIMER_REAL, buffer));
    OUT(struct itimerval, SYS(setitimer, ITIMER_REAL, &(struct itimerval){0}, buffer));
    IN(struct itimerspec, SYS(timerfd_settime, -1, 0, buffer));
    /* The kernel's signal set is one word, and its action is four. */
    IN(long, SYS(rt_sigprocmask, SIG_BLOCK, buffer, NULL, 8));
    OUT(long, SYS(rt_sigprocmask, SIG_BLOCK, NULL, buffer, 8));
    OUT(long, SYS(rt_sigpending, buffer, 8));
    IN(long, SYS(rt_sigtimedwait, buffer, NULL, &no_time, 8));
    OUT(long[4], SYS(rt_sigaction, SIGUSR1, NULL, buffer, 8));
    TRY(READS, sizeof(long[4]), BITS(12, 12), AS(void *) = drain, SYS(rt_sigaction, SIGUSR1, buffer, NULL, 8));
    OUT(stack_t, SYS(sigaltstack, NULL, buffer));
    TRY(READS, sizeof(stack_t), BITS(12, 4), 0, SYS(sigaltstack, buffer));
}

int main(void) {
    area = mmap(NULL, AREA + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(area + AREA, PAGE);
    zeros = open("/dev/zero", O_RDONLY), nowhere = open("/dev/null", O_WRONLY), file = memfd_create("file", 0);
    EXPECT(!ftruncate(file, 100) && !socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets));
    EXPECT(!symlink("a link that leads nowhere", "link"));
    streams(), paths(), files(), process(), time_and_signals();
    return unlink("link");
}
