// What the tests of the kernel's interface share. Their output is compared with a native run's.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Prints an expression with its value, and with errno if the value is -1.
#define SHOW(expression) show(#expression, (long)(expression))

static inline void show(const char *text, long value) {
    dprintf(1, value == -1 ? "%s = %ld %s\n" : "%s = %ld\n", text, value, strerrorname_np(errno));
}

static volatile int branches;
// Reported if the value is undefined.
#define USE(value) do { if ((value) == 77) branches++; } while (0)

static inline int status_of(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child ? status : -1;
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument)) abort();
    return thread;
}

static inline long join(pthread_t thread) {
    void *result;
    return pthread_join(thread, &result) ? -2 : (long)result;
}

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL);
}

static inline sigset_t set_of(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static inline char *pages(size_t count, int flags) {
    return mmap(NULL, count * 4096, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
}
