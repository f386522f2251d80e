// Linked requests, those that share their user_data and provided buffers define only what was read.
#include "../linux.h"
#include <linux/io_uring.h>

static struct io_uring_params parameters;
static char *queues;
static struct io_uring_sqe *requests;
static int ring;

static void prepare(struct io_uring_sqe request) {
    unsigned *tail = (unsigned *)(queues + parameters.sq_off.tail);
    requests[*tail] = request;
    ((unsigned *)(queues + parameters.sq_off.array))[*tail] = *tail;
    ++*tail;
}

static void complete(unsigned count) {
    unsigned *head = (unsigned *)(queues + parameters.cq_off.head);
    if (syscall(SYS_io_uring_enter, ring, count, count, IORING_ENTER_GETEVENTS, NULL, 0) != count) abort();
    *head += count;
}

static int pipe_with(const char *text) {
    int ends[2];
    pipe(ends);
    write(ends[1], text, strlen(text));
    return ends[0];
}

#define TRANSFER(operation, file, buffer, ...) \
    prepare((struct io_uring_sqe){IORING_OP_##operation, .fd = file, .addr = (long)buffer, .len = 8, __VA_ARGS__})

int main(void) {
    char *whole = malloc(8), *linked = malloc(8), *first = malloc(8), *second = malloc(8), *provided = malloc(16);
    int both = PROT_READ | PROT_WRITE, sink = memfd_create("sink", 0);
    ring = syscall(SYS_io_uring_setup, 16, &parameters);
    if (ring >= 0) {
        queues = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        requests = mmap(NULL, 4096, both, MAP_SHARED, ring, IORING_OFF_SQES);
        TRANSFER(READ, pipe_with("complete"), whole, .flags = IOSQE_IO_LINK, .user_data = 1);
        TRANSFER(WRITE, sink, whole, .user_data = 2);
        TRANSFER(READ, pipe_with("short"), linked, .flags = IOSQE_IO_LINK, .user_data = 3);
        TRANSFER(WRITE, sink, linked, .user_data = 4);
        complete(4);
        TRANSFER(READ, pipe_with("short"), first);
        TRANSFER(READ, pipe_with("short"), second);
        TRANSFER(PROVIDE_BUFFERS, 2, provided, .user_data = 5);
        complete(3);
        TRANSFER(READ, pipe_with("short"), NULL, .flags = IOSQE_BUFFER_SELECT);
        complete(1);
    } else {
        // The host forbids rings.
        read(pipe_with("complete"), whole, 8);
        for (char **buffer = (char *[]){linked, first, second, provided, NULL}; *buffer; buffer++)
            read(pipe_with("short"), *buffer, 8);
    }
    if (whole[7] != 'e' || linked[4] != 't' || first[4] != 't' || second[4] != 't' || provided[4] != 't') abort();
    USE(linked[5]);   //~ UninitCondition
    USE(first[5]);    //~ UninitCondition
    USE(second[5]);   //~ UninitCondition
    USE(provided[5]); //~ UninitCondition
    USE(provided[8]); //~ UninitCondition
}
