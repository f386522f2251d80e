// An old ioctl reads the members that it uses, and defines those that it fills in.
#include "../linux.h"
#include <linux/ethtool.h>
#include <linux/fs.h>
#include <linux/serial.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <scsi/sg.h>
#include <sys/ioctl.h>

static struct ifreq *about(const char *name) {
    struct ifreq *request = malloc(sizeof *request);
    strcpy(request->ifr_name, name);
    return request;
}

int main(void) {
    int handle = socket(AF_INET, SOCK_DGRAM, 0), nothing = open("/dev/null", O_RDONLY);
    struct ifreq *request = about("lo");
    if (ioctl(handle, SIOCGIFFLAGS, request)) abort();
    USE(request->ifr_flags);
    USE(request->ifr_mtu >> 16); //~ UninitCondition

    ioctl(nothing, SIOCSIFMTU, about("lo")); //~ SyscallParam
    request = about("lo");
    request->ifr_mtu = 1500;
    ioctl(nothing, SIOCSIFMTU, request);

    struct ethtool_value *link = malloc(sizeof *link);
    request->ifr_data = (void *)link;
    ioctl(nothing, SIOCETHTOOL, request); //~ SyscallParam
    link->cmd = ETHTOOL_GLINK;
    if (ioctl(handle, SIOCETHTOOL, request) == 0) USE(link->data);

    ioctl(nothing, BLKROSET, malloc(sizeof(int))); //~ SyscallParam
    ioctl(nothing, TIOCGSERIAL, malloc(sizeof(struct serial_struct)));
    ioctl(nothing, TIOCGSERIAL, malloc(sizeof(struct serial_struct) - 1)); //~ SyscallParam

    sg_io_hdr_t command = {'S', SG_DXFER_FROM_DEV, 6, .dxfer_len = 8, malloc(8), calloc(1, 6)};
    ioctl(nothing, SG_IO, &command);
    command.dxfer_direction = SG_DXFER_TO_DEV;
    ioctl(nothing, SG_IO, &command); //~ SyscallParam
}
