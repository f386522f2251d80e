// Threads that a signal handler may wake are in no deadlock. A timeout's signal shows where each one is.
//@ options: --deterministic
//@ not-log: deadlock
//@ log: Thread 1 was here when the signal came
//@ log: Thread 2 was here when the signal came
//@ log: serve (timed_out.c:
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static sem_t reload;

static void wake(int signal) { sem_post(&reload); }
static void *serve(void *unused) { return sem_wait(&reload), unused; }

int main(void) {
    pthread_t server;
    signal(SIGHUP, wake);
    sem_init(&reload, 0, 0);
    ualarm(100000, 0);
    pthread_create(&server, NULL, serve, NULL);
    pthread_join(server, NULL);
}
