// io_uring writes to buffers whose own completion does not say so.
#include "../linux.h"
#include <linux/io_uring.h>

static struct io_uring_params parameters;
static char *queues, buffers[6][8];
static struct io_uring_sqe *requests;
static int ring, ends[2];
static unsigned prepared;

static struct io_uring_sqe *prepare(int opcode, char *buffer, int flags, int user_data) {
    unsigned at = (*(unsigned *)(queues + parameters.sq_off.tail))++;
    ((unsigned *)(queues + parameters.sq_off.array))[at] = at, prepared++;
    requests[at] = (struct io_uring_sqe){.opcode = opcode, .flags = flags, .fd = ends[0], .addr = (uintptr_t)buffer, .len = 4, .user_data = user_data};
    return requests + at;
}

// The bytes come only after the requests have been submitted.
static void complete(const char *text, unsigned completions) {
    syscall(SYS_io_uring_enter, ring, prepared, 0, 0, NULL, 0);
    prepared = 0;
    write(ends[1], text, strlen(text));
    while (*(volatile unsigned *)(queues + parameters.cq_off.tail) < completions) usleep(100);
}

int main(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if ((ring = syscall(SYS_io_uring_setup, 16, &parameters)) < 0) return 0;
    queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    requests = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);

    prepare(IORING_OP_RECV, buffers[0], IOSQE_IO_LINK, 1);
    prepare(IORING_OP_RECV, buffers[1], IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS, 2);
    prepare(IORING_OP_NOP, NULL, 0, 3);
    complete("linkskip", 2);

    prepare(IORING_OP_RECV, buffers[2], 0, 4), prepare(IORING_OP_RECV, buffers[3], 0, 4);
    complete("samesame", 4);

    struct io_uring_sqe *provision = prepare(IORING_OP_PROVIDE_BUFFERS, buffers[4], 0, 5);
    provision->fd = 2, provision->len = 8, provision->off = 30, provision->buf_group = 9;
    complete("", 5);
    prepare(IORING_OP_RECV, NULL, IOSQE_BUFFER_SELECT, 6)->buf_group = 9;
    complete("pick", 6);

    // WAITID, where the kernel has it.
    static siginfo_t info;
    struct io_uring_sqe *waiting = prepare(50, NULL, 0, 7);
    if (!(waiting->fd = fork())) _exit(7);
    waiting->len = P_ALL, waiting->file_index = WEXITED, waiting->addr2 = (uintptr_t)&info;
    complete("", 7);
    SHOW(info.si_status);
    for (int index = 0; index < 6; index++) printf("[%s]\n", buffers[index]);
}
