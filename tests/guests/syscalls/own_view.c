// /proc describes the program each time that it is read, the program's file is busy, and there is a vDSO.
//@ build: gcc -g -pthread
//@ options: --child-silent-after-fork=yes
#include "../linux.h"
#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/select.h>

static char text[1 << 16];
static volatile pid_t sleeper;

static char *reread(int fd) {
    text[pread(fd, text, sizeof text - 1, 0)] = 0;
    return text;
}

static int open_of(const char *format, int id) {
    sprintf(text, format, id);
    return open(text, O_RDONLY);
}

static char state(int fd) { return strrchr(reread(fd), ')')[2]; }

static void *look_at_itself(void *gate) {
    SHOW(state(open("/proc/thread-self/stat", O_RDONLY)));
    sleeper = gettid();
    return (void *)read((long)gate, &(char){0}, 1);
}

int main(int count, char **arguments) {
    int status = open("/proc/self/status", O_RDONLY), maps = dup(open("/proc/self/maps", O_RDONLY)), gate[2];
    pipe(gate);
    pthread_t thread = start(look_at_itself, (void *)(long)gate[0]);
    while (!sleeper) usleep(1000);
    for (int fd = open_of("/proc/self/task/%d/stat", sleeper); state(fd) != 'S';) usleep(1000);
    SHOW(atoi(strstr(reread(status), "Threads:") + 8));
    pid_t child = fork();
    if (child == 0) pause();
    SHOW(strcmp(reread(open_of("/proc/%d/cmdline", child)), arguments[0]));
    kill(child, SIGKILL);
    poll(&(struct pollfd){gate[0], POLLIN}, 1, 1);
    struct stat task;
    fstat(open("/proc/self/task", O_RDONLY), &task);
    SHOW(task.st_nlink);
    write(gate[1], "", 1);
    join(thread);
    mmap(NULL, 1, PROT_READ, MAP_PRIVATE, memfd_create("later", 0), 0);
    int has_mapping = 0;
    for (long got; (got = read(maps, text, sizeof text)) > 0;) has_mapping |= memmem(text, got, "later", 5) != NULL;
    SHOW(has_mapping);

    SHOW(open(arguments[0], O_RDWR));
    SHOW(truncate("/proc/self/exe", 1 << 30));

    SHOW(memcmp((void *)getauxval(AT_SYSINFO_EHDR), "\177ELF", 4));
    time_t (*now)(time_t *) = dlvsym(dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD), "__vdso_time", "LINUX_2.6");
    SHOW(now(NULL) > 1000000000);

    fd_set *writable = calloc(1, sizeof *writable);
    FD_SET(gate[1], writable);
    SHOW(select(1 << 20, NULL, writable, NULL, NULL));
    SHOW(madvise(NULL, 0, MADV_NORMAL));
    SHOW(madvise(NULL, 0, 9999));
    char *shared = pages(2, MAP_SHARED);
    mprotect(shared, 4096, PROT_NONE), mprotect(shared, 4096, PROT_READ | PROT_WRITE);
    SHOW(mremap(shared, 8192, 8192, MREMAP_MAYMOVE | MREMAP_FIXED, pages(2, MAP_PRIVATE)) != MAP_FAILED);
}
