// A child that asks to be traced stops for its signals, and runs natively from its exec.
#include "../guests/linux.h"
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/user.h>

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        SHOW(ptrace(PTRACE_TRACEME));
        SHOW(ptrace(PTRACE_TRACEME));
        raise(SIGSTOP);
        execl("/bin/sh", "sh", "-c", "exit 6", NULL);
    }
    SHOW(status_of(child));
    SHOW(ptrace(PTRACE_SETOPTIONS, child, 0L, (long)PTRACE_O_TRACEEXIT));
    SHOW(ptrace(PTRACE_CONT, child, 0L, 0L));
    SHOW(status_of(child));
    struct user_regs_struct registers;
    SHOW(ptrace(PTRACE_GETREGSET, child, (long)NT_PRSTATUS, &(struct iovec){&registers, sizeof registers}));
    SHOW(ptrace(PTRACE_PEEKDATA, child, registers.rsp, 0L));
    SHOW(ptrace(PTRACE_CONT, child, 0L, 0L));
    SHOW(status_of(child));
    unsigned long message;
    ptrace(PTRACE_GETEVENTMSG, child, 0L, &message);
    SHOW(message);
    ptrace(PTRACE_CONT, child, 0L, 0L);
    SHOW(status_of(child));
}
