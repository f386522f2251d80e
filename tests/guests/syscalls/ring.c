// io_uring requests are checked, and a read defines the bytes that its completion counts, however late.
#include "../linux.h"
#include <linux/io_uring.h>

static struct io_uring_params parameters;
static char *queues;
static struct io_uring_sqe *requests;
static int ring;

static void prepare(int opcode, int file, char *buffer, unsigned length) {
    unsigned *tail = (unsigned *)(queues + parameters.sq_off.tail);
    requests[*tail] = (struct io_uring_sqe){.opcode = opcode, .fd = file, .addr = (uintptr_t)buffer, .len = length};
    ((unsigned *)(queues + parameters.sq_off.array))[*tail] = *tail;
    ++*tail;
}

int main(void) {
    char *buffer = malloc(16);
    int ends[2], both = PROT_READ | PROT_WRITE;
    pipe(ends);
    ring = syscall(SYS_io_uring_setup, 4, &parameters);
    if (ring >= 0) {
        queues = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        requests = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQES);
        prepare(IORING_OP_READ, ends[0], buffer, 16);
        syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
        write(ends[1], "short", 5);
        while (*(volatile unsigned *)(queues + parameters.cq_off.tail) == 0) {}
        prepare(IORING_OP_WRITE, ends[1], buffer, 16);
    } else {
        write(ends[1], "short", 5);
        read(ends[0], buffer, 16); // The host forbids rings.
    }
    USE(buffer[4]);
    USE(buffer[5]); //~ UninitCondition
    ring >= 0 ? syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0) : write(ends[1], buffer, 16); //~ SyscallParam
}
