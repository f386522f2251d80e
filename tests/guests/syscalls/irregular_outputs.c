// Calls whose outputs have no size in their arguments define what they write, and no more.
#include "../linux.h"
#include <linux/bpf.h>
#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/time.h>

static long bpf(int command, union bpf_attr request) { return syscall(SYS_bpf, command, &request, sizeof request); }

static void use_a_map(void) {
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.map_type = BPF_MAP_TYPE_HASH, request.key_size = 2, request.value_size = 4, request.max_entries = 1;
    int map = bpf(BPF_MAP_CREATE, request), *values = malloc(8);
    short key = 1, *next = malloc(2);
    memset(&request, 0, sizeof request);
    request.map_fd = map, request.key = (uintptr_t)&key, request.value = (uintptr_t)&map;
    bpf(BPF_MAP_UPDATE_ELEM, request);
    request.value = (uintptr_t)values;
    if (bpf(BPF_MAP_LOOKUP_ELEM, request) == 0) USE(values[0]);
    USE(values[1]); //~ UninitCondition
    request.key = 0, request.next_key = (uintptr_t)next;
    if (bpf(BPF_MAP_GET_NEXT_KEY, request) == 0) USE(*next);
}

int main(void) {
    struct timeval outstanding;
    if (adjtime(NULL, &outstanding) == 0) USE(outstanding.tv_usec);

    uid_t owner;
    if (ioctl(open("/proc/self/ns/user", O_RDONLY), NS_GET_OWNER_UID, &owner) == 0) USE(owner);

    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct sock_filter accept_all = BPF_STMT(BPF_RET | BPF_K, -1), *copy = malloc(2 * sizeof *copy);
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &accept_all}, sizeof(struct sock_fprog));
    if (getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, copy, &(socklen_t){2}) == 0) USE(copy[0].k);
    USE(copy[1].k); //~ UninitCondition

    struct ethtool_gfeatures *features = malloc(sizeof *features + 2 * sizeof *features->features);
    features->cmd = ETHTOOL_GFEATURES, features->size = 1;
    if (ioctl(fd, SIOCETHTOOL, &(struct ifreq){.ifr_name = "lo", .ifr_data = (void *)features}) == 0)
        USE(features->features[0].never_changed);
    USE(features->features[1].available); //~ UninitCondition
    use_a_map();

    struct timespec *freed = malloc(sizeof *freed);
    free(freed);
    clock_gettime(CLOCK_MONOTONIC, freed); //~ SyscallParam
}
