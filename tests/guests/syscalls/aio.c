// Linux AIO requests are checked, and an event defines the bytes that it counts.
#include "../linux.h"
#include <linux/aio_abi.h>

static aio_context_t context;
static int file;

static struct iocb **request(int operation, void *buffer, size_t length) {
    static struct iocb *list[1], block;
    block = (struct iocb){.aio_lio_opcode = operation, .aio_fildes = file, .aio_buf = (long)buffer, .aio_nbytes = length};
    return list[0] = &block, list;
}

static long result(void) {
    struct io_event *event = malloc(sizeof *event);
    if (syscall(SYS_io_getevents, context, 1, 1, event, NULL) != 1) abort();
    return event->res;
}

int main(void) {
    file = memfd_create("file", 0);
    if (syscall(SYS_io_setup, 4, &context)) abort();
    syscall(SYS_io_submit, context, 1, request(IOCB_CMD_PWRITE, "short", 5));
    if (result() != 5) abort();

    char *buffer = malloc(16);
    syscall(SYS_io_submit, context, 1, request(IOCB_CMD_PREAD, buffer, 16));
    USE(buffer[0]); //~ UninitCondition
    if (result() != 5 || memcmp(buffer, "short", 5)) abort();
    USE(buffer[5]); //~ UninitCondition

    syscall(SYS_io_submit, context, 1, request(IOCB_CMD_PWRITE, buffer, 6)); //~ SyscallParam
    result();
    syscall(SYS_io_submit, context, 1, request(IOCB_CMD_PREAD, buffer, 17)); //~ SyscallParam
    result();
    struct io_event none;
    if (syscall(SYS_io_getevents, context, 1, 1, &none, &(struct timespec){0, 1000000})) abort();
    if (syscall(SYS_io_destroy, context) || syscall(SYS_io_destroy, context) != -1) abort();
}
