// Prints what a guest can observe of the emulator. None of it depends on the compiler.
#include "freestanding.h"
#include <cpuid.h>

#define FUNCTIONS(X) \
    X(memmove) X(memcpy) X(mempcpy) X(memset) X(memcmp) X(bcmp) X(__memcmpeq) X(memchr) X(rawmemchr) \
    X(memrchr) X(strlen) X(strnlen) X(strcmp) X(strncmp) X(strcasecmp) X(strncasecmp) X(strcasecmp_l) \
    X(strncasecmp_l) X(strchr) X(strchrnul) X(strrchr) X(strstr) X(strspn) X(strcspn) X(strpbrk) \
    X(strcpy) X(stpcpy) X(strncpy) X(stpncpy) X(strcat) X(strncat) X(wmemmove) X(wmemcpy) X(wmempcpy) \
    X(wmemset) X(wmemcmp) X(wmemchr) X(wcslen) X(wcsnlen) X(wcscmp) X(wcsncmp) X(wcschr) X(wcsrchr) \
    X(wcscpy) X(wcpcpy) X(wcsncpy) X(wcpncpy) X(wcscat) X(wcsncat) X(__memmove_chk) X(__memcpy_chk) \
    X(__mempcpy_chk) X(__memset_chk) X(__wmemset_chk) X(__strncpy_chk) X(__stpncpy_chk) X(__strcpy_chk) \
    X(__stpcpy_chk) X(__strcat_chk) X(__strncat_chk) X(strdup) X(strndup) X(memccpy) X(memmem) \
    X(strcasestr) X(strtok) X(strlcpy) X(strlcat) X(bzero) X(bcopy) X(explicit_bzero) X(index) X(rindex) \
    X(qsort)
#define DECLARE(name) long name(char *, char *, long, long);
FUNCTIONS(STUB)
FUNCTIONS(DECLARE)

static void mix(uint64_t *digest, uint64_t word) { *digest = (*digest ^ word) * 0x100000001b3 + 1; }

static void layout(long *stack) {
    show("stack top", ((uint64_t)stack | 0xfffff) + 1);
    uint64_t digest = 0;
    for (stack += stack[0] + 2; *stack++;) {}
    for (; *stack; stack += 2) mix(&digest, stack[0]);
    show("auxiliary vector's keys", digest);
    long first = SYSTEM(mmap, 0, 4096, 3, 0x22, -1), second = SYSTEM(mmap, 0, 3 << 20, 3, 0x22, -1);
    show("first mapping", first);
    show("second mapping", second);
    show("grown mapping", SYSTEM(mremap, first, 4096, 8192, 1));
    show("mapping in the gap", SYSTEM(mmap, 0, 4096, 3, 0x22, -1));
    show("hinted mapping", SYSTEM(mmap, 1L << 46, 4096, 3, 0x22, -1));
}

static void processor(void) {
    uint64_t digest = 0;
    for (unsigned at = 0; at < 64 * 16; at++) {
        unsigned leaf = at / 16 % 32 | at / 512 << 31, words[4];
        __cpuid_count(leaf, at % 16, words[0], words[1], words[2], words[3]);
        for (int word = 0; word < 4; word++) mix(&digest, words[word]);
    }
    show("cpuid", digest);
}

static void heap(void) {
    show("first block", (uint64_t)malloc(1));
    show("second block", (uint64_t)malloc(1));
    show("zeroed block", (uint64_t)calloc(10, 100));
    show("aligned block", (uint64_t)memalign(4096, 5));
    show("large block", (uint64_t)malloc(64 << 20));
    // Enough passes through the quarantine for places to be used again, with their old contents.
    static char *kept[64];
    uint64_t digest = 0, random = 1;
    for (int round = 0; round < 40000; round++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        uint64_t size = 1 + (random >> 20) % (round % 64 ? 16 << random % 11 : 1 << 20);
        char **place = &kept[random >> 58];
        if (round % 3) free(*place), *place = 0;
        *place = realloc(*place, size);
        mix(&digest, (uint64_t)*place + (unsigned char)(*place)[size - 1]);
        (*place)[size - 1] = round;
    }
    show("blocks after churn", digest);
}

static void replaced_functions(void) {
    static _Alignas(256) char left[256], right[256];
    say("not replaced:");
#define PROBE(name) if (name(left, right, 1, 64) == NOT_REPLACED) say(" " #name);
    FUNCTIONS(PROBE)
    say("\n");
    // A replaced function changes RAX alone.
    uint64_t sum;
    __asm__ volatile("sub $128, %%rsp; mov $1, %%edi; mov $2, %%esi; mov $4, %%edx; mov $8, %%ecx; mov $16, %%r8d;"
                     "mov $32, %%r9d; mov $64, %%r10d; mov $128, %%r11d; movq %%r11, %%xmm0; stc; call malloc;"
                     "movq %%xmm0, %%rax; adc %%rdi, %%rax; add %%rsi, %%rax; add %%rdx, %%rax; add %%rcx, %%rax;"
                     "add %%r8, %%rax; add %%r9, %%rax; add %%r10, %%rax; add %%r11, %%rax; add $128, %%rsp"
                     : "=a"(sum)::"rdi", "rsi", "rdx", "rcx", "r8", "r9", "r10", "r11", "xmm0", "memory");
    show("registers after a call", sum);
}

// How often each body repeats in one turn of its thread shows how many ticks it takes.
volatile uint64_t rounds, is_over;
#define LOOP(name, body) void name(void); __asm__(".pushsection .text; 7: ret; " #name ": incq rounds(%rip);" \
    body "; cmpq $0, is_over(%rip); je " #name "; 8: ret; .popsection");
LOOP(forward_jump, "jmp 1f; 1:")
LOOP(forward_call, "call 8f")
LOOP(backward_call, "call 7b")
LOOP(indirect_call, "lea 8f(%rip), %rax; call *%rax")
LOOP(indirect_jump, "lea 1f(%rip), %rax; jmp *%rax; 1:")
LOOP(pushed_return, "lea 1f(%rip), %rax; push %rax; ret; 1:")
LOOP(replaced_call, "xor %edi, %edi; call free")
LOOP(repeated_string, "lea -64(%rsp), %rdi; mov $8, %ecx; rep stosb")
LOOP(system_call_each, "mov $39, %eax; syscall")

static void turn(const char *name, void (*body)(void)) {
    static _Alignas(16) char stack[4096];
    rounds = is_over = 0;
    spawn(body, stack + sizeof stack);
    SYSTEM(sched_yield);
    is_over = 1;
    show(name, rounds);
    SYSTEM(sched_yield);
}

int start(long *stack) {
    layout(stack);
    processor();
    if (stack[0] > 1) return 0;
    heap();
    replaced_functions();
#define TURN(body) turn(#body, body);
    TURN(forward_jump) TURN(forward_call) TURN(backward_call) TURN(indirect_call) TURN(indirect_jump)
    TURN(pushed_return) TURN(replaced_call) TURN(repeated_string) TURN(system_call_each)
    return 0;
}
