// Concurrency bugs that native runs hardly ever show. The first argument picks one; a second one fixes it.
// Each thread computes for a while before and after, and for different times, so that the windows seldom meet.
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_fixed;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void compute(int rounds) { for (volatile int round = 0; round < rounds; round++) {} }
static void lock(void) { pthread_mutex_lock(&guard); }
static void unlock(void) { pthread_mutex_unlock(&guard); }
static void lock_if_fixed(void) { if (is_fixed) lock(); }
static void unlock_if_fixed(void) { if (is_fixed) unlock(); }
static void lock_unless_fixed(void) { if (!is_fixed) lock(); }
static void unlock_unless_fixed(void) { if (!is_fixed) unlock(); }

static int hits;
static void lost_increment(int thread) {
    lock_if_fixed();
    hits++; // increment
    unlock_if_fixed();
}
static void check_hits(void) { assert(hits == 2); }

static int balance = 100;
static void split_update(int thread) {
    lock();
    int seen = balance;
    unlock_unless_fixed();
    lock_unless_fixed();
    balance = seen - 30; // withdraw
    unlock();
}
static void check_balance(void) { assert(balance == 40); }

static struct { unsigned is_read : 1, is_written : 1; } flags;
static void shared_bits(int thread) {
    lock_if_fixed();
    if (thread) flags.is_read = 1; else flags.is_written = 1;
    unlock_if_fixed();
}
static void check_flags(void) { assert(flags.is_read && flags.is_written); }

static char *banner = "hello";
static void cleared_pointer(int thread) {
    lock_if_fixed();
    if (thread == 0) banner = NULL; // clear
    else if (banner) hits = strlen(banner); // measure
    unlock_if_fixed();
}

static struct { int users; char *text; } shared = {2};
static void last_user_frees(int thread) {
    lock();
    shared.users--;
    unlock_unless_fixed();
    if (shared.users == 0) free(shared.text);
    unlock_if_fixed();
}

static int *_Atomic settings;
static void used_before_set(int thread) {
    static int loaded = 7;
    if (thread == 0) settings = &loaded;
    while (is_fixed && !settings) usleep(100);
    if (thread == 1) usleep(50000), assert(*settings == 7);
}

static int is_ready;
static void lost_wakeup(int thread) {
    if (thread == 0) return lock(), is_ready = 1, pthread_cond_signal(&changed), unlock();
    lock_if_fixed();
    while (!is_ready) lock_unless_fixed(), pthread_cond_wait(&changed, &guard), unlock_unless_fixed();
    unlock_if_fixed();
}

static struct account { pthread_mutex_t lock; int money; } accounts[2] = {{PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER}};
static void crossed_transfers(int thread) {
    struct account *from = &accounts[thread], *to = &accounts[!thread];
    pthread_mutex_lock(is_fixed ? &accounts[0].lock : &from->lock);
    pthread_mutex_lock(is_fixed ? &accounts[1].lock : &to->lock);
    from->money--, to->money++;
    pthread_mutex_unlock(&from->lock), pthread_mutex_unlock(&to->lock);
}

static struct table { int size; } *_Atomic table;
static void published_early(int thread) {
    if (!table) {
        lock();
        if (!table) {
            struct table *made = calloc(1, sizeof *made);
            if (!is_fixed) table = made;
            made->size = 64;
            table = made;
        }
        unlock();
    }
    hits = 1000 / table->size;
}

static struct { atomic_int low, high; } range = {0, 10};
static void torn_pair(int thread) {
    lock_if_fixed();
    if (thread == 0) range.low = 20, range.high = 30;
    int low = range.low;
    assert(thread == 0 || low <= range.high);
    unlock_if_fixed();
}

static const struct bug {
    const char *name;
    void (*act)(int thread);
    void (*check)(void);
} *bug, bugs[] = {
    {"lost_increment", lost_increment, check_hits},
    {"split_update", split_update, check_balance},
    {"shared_bits", shared_bits, check_flags},
    {"cleared_pointer", cleared_pointer},
    {"last_user_frees", last_user_frees},
    {"used_before_set", used_before_set},
    {"lost_wakeup", lost_wakeup},
    {"crossed_transfers", crossed_transfers},
    {"published_early", published_early},
    {"torn_pair", torn_pair},
};

static void *work(void *thread) {
    compute(thread ? 400000 : 100000);
    bug->act(thread != NULL);
    compute(100000);
    return NULL;
}

int main(int count, char **words) {
    pthread_t threads[2];
    for (bug = bugs; strcmp(bug->name, words[1]); bug++) {}
    is_fixed = count > 2, shared.text = strdup("shared");
    for (long thread = 0; thread < 2; thread++) pthread_create(&threads[thread], NULL, work, (void *)thread);
    for (int thread = 0; thread < 2; thread++) pthread_join(threads[thread], NULL);
    if (bug->check) bug->check();
}
