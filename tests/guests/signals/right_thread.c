// Each signal reaches the thread that Linux gives it to.
//@ build: gcc -g -pthread
//@ options: --child-silent-after-fork=yes
#include "../linux.h"
#include <sys/time.h>

static __thread volatile sig_atomic_t taken;
static _Atomic int expiries;

static void note(int signal, siginfo_t *info, void *context) { taken = signal; }

static void *await_signal(void) {
    for (int tries = 0; tries < 5000 && !taken; tries++) usleep(2000);
    return (void *)(long)taken;
}

static void *make_child(void *unused) {
    pid_t child = fork();
    if (child == 0) usleep(50000), _exit(0);
    void *result = await_signal();
    status_of(child);
    return result;
}

static void *own_a_pipe(void *unused) {
    int ends[2];
    pipe(ends);
    fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()});
    fcntl(ends[0], F_SETFL, O_ASYNC);
    write(ends[1], "", 1);
    return await_signal();
}

// The signal is blocked when it comes, and must wait for this thread alone.
static void *be_aimed_at(void *unused) {
    sigset_t one = set_of(SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    pid_t process = getpid(), thread = gettid(), child = fork();
    if (child == 0) _exit(tgkill(process, thread, SIGUSR1));
    status_of(child);
    usleep(30000);
    SHOW(taken);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    return await_signal();
}

// pthread_create blocks every signal in the creator, which may still be so when the new thread runs.
static void *be_aimed_at_in_real_time(void *unblocked) {
    sigset_t one = set_of(SIGRTMIN);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_barrier_wait(unblocked), pthread_barrier_wait(unblocked);
    pid_t process = getpid(), thread = gettid(), child = fork();
    if (child == 0) _exit(tgkill(process, thread, SIGRTMIN));
    status_of(child);
    return await_signal();
}

static void *compute(void *unused) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 20000}}, NULL);
    for (time_t began = time(NULL); !taken && time(NULL) - began < 20;)
        for (volatile int step = 0; step < 10000; step++) {}
    return (void *)(long)taken;
}

static void expire(union sigval unused) { expiries++; }

int main(void) {
    handle(SIGCHLD, note, SA_RESTART);
    SHOW(join(start(make_child, NULL)));
    signal(SIGCHLD, SIG_DFL);
    handle(SIGIO, note, 0), handle(SIGUSR1, note, 0), handle(SIGPROF, note, 0);
    SHOW(join(start(own_a_pipe, NULL)));
    SHOW(join(start(be_aimed_at, NULL)));
    pthread_barrier_t unblocked;
    pthread_barrier_init(&unblocked, NULL, 2);
    sigset_t one = set_of(SIGRTMIN);
    handle(SIGRTMIN, note, 0);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
    pthread_t target = start(be_aimed_at_in_real_time, &unblocked);
    pthread_barrier_wait(&unblocked);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_barrier_wait(&unblocked);
    SHOW(join(target));
    SHOW(join(start(compute, NULL)));
    SHOW(taken);

    struct itimerspec together = {0};
    clock_gettime(CLOCK_MONOTONIC, &together.it_value);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    together.it_value.tv_sec += together.it_value.tv_nsec >= 800000000;
    together.it_value.tv_nsec = (together.it_value.tv_nsec + 200000000) % 1000000000;
    for (int made = 0; made < 6; made++) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = expire}, &timer);
        timer_settime(timer, TIMER_ABSTIME, &together, NULL);
    }
    for (int tries = 0; tries < 1000 && expiries < 6; tries++) usleep(10000);
    SHOW(expiries);
}
