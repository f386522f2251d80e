// Fills a missing page through userfaultfd, half of it from bytes that were never written.
#include "../guests/linux.h"
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

static int faults;
static char *source;

static void fill(int signal, siginfo_t *info, void *context) {
    struct uffdio_copy copy;
    copy.dst = (uintptr_t)info->si_addr & -4096, copy.src = (uintptr_t)source, copy.len = 4096, copy.mode = 0;
    if (ioctl(faults, UFFDIO_COPY, &copy) || copy.copy != 4096) abort();
}

int main(void) {
    faults = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    if (faults < 0) return printf("%s\n", strerrorname_np(errno)) < 0;
    ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API, UFFD_FEATURE_SIGBUS});
    volatile char *area = pages(1, MAP_PRIVATE);
    source = memset(aligned_alloc(4096, 4096), 'x', 2048);
    ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{(uintptr_t)area, 4096}, UFFDIO_REGISTER_MODE_MISSING});
    handle(SIGBUS, fill, 0);
    printf("%c\n", area[2047]);
    USE(area[2048]);
}
