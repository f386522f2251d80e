/* What the generated programs have in common. Usage: planted HAS_BUGS MOST_ROUNDS */
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <wchar.h>

#include "../guests/requests/request.h"
#include "../guests/use.h"

/* Keeps a function apart from others that look the same, and its callers ignorant of it. */
#ifdef __clang__
#define PLANT NOINLINE
#else
#define PLANT __attribute__((noipa))
#endif
#define NO_TAIL_CALL __asm__ volatile("")
/* The same value, of which the compiler knows nothing. */
#define HIDE(value) ({ __auto_type hidden = (value); __asm__ volatile("" : "+r"(hidden) : : "memory"); hidden; })
/* Makes the compiler compute a value. This alone draws no report. */
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define LOAD(type, address) do { volatile type loaded = *(volatile type *)(address); } while (0)
/* A load whose result nothing uses. */
#define TOUCH(type, address) ((void)*(volatile type *)(address))
#define STORE(type, address) (*(volatile type *)(address) = (type){1})
/* Goes on after the statement if it faults. */
#define SURVIVE(statement) do { if (!sigsetjmp(recovery, 0)) { statement; NO_TAIL_CALL; } } while (0)

#define UNALIGNED __attribute__((aligned(1), may_alias))
typedef uint8_t u8;
typedef uint16_t u16 UNALIGNED;
typedef uint32_t u32 UNALIGNED;
typedef uint64_t u64 UNALIGNED;
typedef float f32 UNALIGNED;
typedef double f64 UNALIGNED;
typedef long v128 __attribute__((vector_size(16))) UNALIGNED;
typedef long v256 __attribute__((vector_size(32))) UNALIGNED;

/* C++'s operators. */
void *new_object(size_t) __asm__("_Znwm");
void *new_array(size_t) __asm__("_Znam");
void *new_aligned(size_t, size_t) __asm__("_ZnwmSt11align_val_t");
void delete_object(void *) __asm__("_ZdlPv");
void delete_array(void *) __asm__("_ZdaPv");
void delete_sized(void *, size_t) __asm__("_ZdlPvm");
void delete_array_sized(void *, size_t) __asm__("_ZdaPvm");
void delete_aligned(void *, size_t) __asm__("_ZdlPvSt11align_val_t");

enum { PAGE = 4096, STACK_SIZE = 128 << 10, LONGEST = 1 << 19 };

static int dev_zero, dev_null;
/* A string of LONGEST letters, and as much room to write in. */
static char letters[LONGEST + 1], scratch[LONGEST + 1];
/* A page each. Nothing is mapped after `last_page`. */
static char *private_page, *shared_page;
static char *const last_page = (char *)0x70000000;
static sigjmp_buf recovery;

static inline const char *text_of(size_t length) { return letters + LONGEST - length; }

PLANT static void nothing(void) { NO_TAIL_CALL; }

PLANT static long identity(long value) { return value; }

/* Leaves defined bytes where the caller's next callee will have its frame. */
PLANT static void soil_stack(void) {
    char bytes[512];
    memset(bytes, 1, sizeof bytes);
    ESCAPE(bytes);
}

/* An address well below the caller's red zone. */
PLANT static char *dead_local(void) {
    char bytes[1024];
    memset(bytes, 1, 64);
    return HIDE(&bytes[0]);
}

static struct { void (*function)(long); unsigned long rounds, most_rounds, has_bugs, count; } job;

/* One call site makes the correct calls and the last one, so they all run the same compiled code. */
static void on_own_stack(void) {
    soil_stack();
    for (unsigned long left = job.rounds + 1; left--;) job.function(HIDE(left == 0) & job.has_bugs);
    job.count++;
}

static void *thread_main(void *unused) {
    on_own_stack();
    return unused;
}

static void on_thread(void) {
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, thread_main, NULL) && !pthread_join(thread, NULL));
}

static void as_coroutine(void *stack) {
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, on_own_stack, 0);
    EXPECT(!swapcontext(&caller, &coroutine));
}

static void *map(void *address, size_t size, int flags) {
    void *start = mmap(address, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

static void on_heap_stack(void) {
    void *stack = malloc(STACK_SIZE);
    as_coroutine(stack);
    free(stack);
}

static void on_mapped_stack(void) {
    void *stack = map(NULL, STACK_SIZE, MAP_PRIVATE);
    as_coroutine(stack);
    munmap(stack, STACK_SIZE);
}

static void recover(int signal) { siglongjmp(recovery, 1); }

static void start(char **argv) {
    job.has_bugs = strtoul(argv[1], NULL, 10);
    job.most_rounds = strtoul(argv[2], NULL, 10);
    dev_zero = open("/dev/zero", O_RDONLY);
    dev_null = open("/dev/null", O_WRONLY);
    memset(letters, 'a', LONGEST);
    private_page = map(NULL, PAGE, MAP_PRIVATE);
    shared_page = map(NULL, PAGE, MAP_SHARED);
    munmap((char *)map(last_page, 2 * PAGE, MAP_PRIVATE | MAP_FIXED_NOREPLACE) + PAGE, PAGE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover, .sa_flags = SA_NODEFER}, NULL);
}

PLANT static void run(void (*on_stack)(void), void (*function)(long), unsigned long rounds) {
    job.function = function;
    job.rounds = rounds < job.most_rounds ? rounds : job.most_rounds;
    on_stack();
}

static void finish(void) {
    /* Its saved registers could keep a lost block reachable. */
    memset(recovery, 0, sizeof recovery);
    printf("%lu functions ran\n", job.count);
}
