// --track-fds describes a socket by its family and its two ends.
//@ options: --track-fds=yes
//@ log: Open AF_INET socket 3: 127.0.0.1:* <-> <unbound>
//@ log: Open AF_INET socket 4: 127.0.0.1:* <-> 127.0.0.1:
//@ log: Open AF_UNIX socket 5: <unknown>
#include <arpa/inet.h>
#include <unistd.h>

int main(void) {
    closefrom(3);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0); //~ FdNotClosed
    int client = socket(AF_INET, SOCK_STREAM, 0);   //~ FdNotClosed
    socket(AF_UNIX, SOCK_DGRAM, 0);                 //~ FdNotClosed
    return bind(listener, (void *)&address, length) || listen(listener, 1) ||
           getsockname(listener, (void *)&address, &length) || connect(client, (void *)&address, length);
}
