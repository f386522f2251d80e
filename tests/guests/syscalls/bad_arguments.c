// Undefined and unaddressable arguments are reported by name, and bad pointers fail with EFAULT.
//@ log: Syscall param close(fd) contains uninitialised byte(s)
//@ log: Syscall param writev(vector[1]) points to uninitialised byte(s)
//@ log: Syscall param read(buf) points to unaddressable byte(s)
//@ log: unknown syscall 999
//@ stdout: read(zeros, (void *)8, 1) = -1 EFAULT
//@ stdout: read(zeros, (void *)0x7fffffffe000, 8) = -1 EFAULT
//@ stdout: access(unterminated, F_OK) = -1 EFAULT
//@ stdout: syscall(999) = -1 ENOSYS
//@ status: 0
#include "../linux.h"

int main(void) {
    int zeros = open("/dev/zero", O_RDWR), *number = malloc(sizeof *number);
    close(*number | INT32_MIN);                                      //~ SyscallParam
    writev(zeros, (struct iovec[]){{"fine", 4}, {number, 4}}, 2);    //~ SyscallParam
    SHOW(read(zeros, (void *)8, 1));                                 //~ SyscallParam
    SHOW(read(zeros, (void *)0x7fffffffe000, 8));                    //~ SyscallParam
    char *unterminated = memset(pages(2, MAP_PRIVATE) + 4090, 'a', 6);
    munmap(unterminated + 6, 4096);
    SHOW(access(unterminated, F_OK));                                //~ SyscallParam
    SHOW(syscall(999));
}
