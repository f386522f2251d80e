// /proc/self describes the guest, by whatever path it is reached.
#include "../linux.h"
#include <dirent.h>

static long entries(const char *path) {
    long count = 0;
    DIR *directory = opendir(path);
    for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

static char *contents(int directory, const char *path) {
    static char text[1 << 16];
    int file = openat(directory, path, O_RDONLY);
    text[read(file, text, sizeof text - 1)] = 0;
    close(file);
    return text;
}

static void *second(void *unused) {
    pthread_setname_np(pthread_self(), "second");
    SHOW(strcmp(contents(AT_FDCWD, "/proc/thread-self/comm"), "second\n"));
    SHOW(entries("/proc/self/task"));
    SHOW(strstr(contents(AT_FDCWD, "/proc/self/status"), "Threads:\t2\n") != NULL);
    return unused;
}

int main(int count, char **arguments) {
    closefrom(3);
    SHOW(entries("/proc/self/fd"));
    int own = open("/proc/self", O_PATH);
    char link[4096] = "";
    readlinkat(own, "exe", link, sizeof link - 1);
    SHOW(strcmp(link, realpath(arguments[0], NULL)));
    SHOW(strcmp(contents(own, "cmdline"), arguments[0]));
    SHOW(strstr(contents(own, "maps"), link) != NULL);
    join(start(second, NULL));

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    SHOW(dup2(1, limit.rlim_cur - 1) == limit.rlim_cur - 1);
    SHOW(dup2(1, limit.rlim_cur));
    SHOW(close(limit.rlim_cur));
}
