// A thread that spins or blocks stops no other, and can be interrupted or cancelled.
#include "../linux.h"

static int ends[2];
static volatile int released, handled_by;

static void note(int signal, siginfo_t *info, void *context) { handled_by = gettid(); }

static void *spinner(void *unused) {
    while (!released) {}
    return unused;
}

static void *reader(void *unused) {
    char byte;
    return (void *)(read(ends[0], &byte, 1) == 1 ? (long)byte : handled_by == gettid() ? -errno : 0);
}

static void *writer(void *unused) { return (void *)(long)(write(ends[1], "x", 1) < 0 && handled_by == gettid()); }

int main(void) {
    pipe(ends);
    pthread_t spinning = start(spinner, NULL), reading = start(reader, NULL);
    write(ends[1], "a", 1);
    SHOW(join(reading));
    released = 1;
    join(spinning);

    handle(SIGUSR1, note, 0);
    void *result;
    for (reading = start(reader, NULL); pthread_tryjoin_np(reading, &result); usleep(1000)) pthread_kill(reading, SIGUSR1);
    SHOW(result == (void *)-EINTR);

    reading = start(reader, NULL);
    usleep(1000);
    pthread_cancel(reading);
    SHOW(join(reading) == (long)PTHREAD_CANCELED);

    handle(SIGPIPE, note, 0);
    close(ends[0]);
    SHOW(join(start(writer, NULL)));
}
