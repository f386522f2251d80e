// --track-fds reports a second close, a descriptor that was never open, and one left open.
//@ options: --track-fds=yes
//@ log: File descriptor 4 is already closed
//@ log: Previously closed
//@ log: Open file descriptor 3: /dev/null
//@ log: FILE DESCRIPTORS: 4 open (3 inherited) at exit.
#include <fcntl.h>
#include <unistd.h>

int main(void) {
    closefrom(3);
    int kept = open("/dev/null", O_RDONLY); //~ FdNotClosed
    int copy = dup(kept);
    close(copy);
    close(copy);        //~ FdBadUse
    write(99, "", 0);   //~ FdBadUse
}
