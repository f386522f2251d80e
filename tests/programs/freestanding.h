// What a program without a C library needs. Build with -static -nostdlib -fno-builtin.
#include <stdint.h>
#include <sys/syscall.h>

#define SYSTEM(name, ...) system_call(SYS_##name, (long[6]){__VA_ARGS__})

static inline long system_call(long number, const long *words) {
    register long r10 __asm__("r10") = words[3], r8 __asm__("r8") = words[4], r9 __asm__("r9") = words[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static void say(const char *text) {
    long length = 0;
    while (((const volatile char *)text)[length]) length++;
    SYSTEM(write, 1, (long)text, length);
}

static void show(const char *name, uint64_t value) {
    char digits[20] = {[18] = '\n'}, *first = digits + 18;
    do *--first = "0123456789abcdef"[value % 16];
    while (value /= 16);
    *--first = ' ';
    say(name);
    say(first);
}

// Starts a thread that ends when `body` returns.
static void spawn(void (*body)(void), char *stack_top) {
    long result = SYS_clone;
    __asm__ volatile("syscall; test %%eax, %%eax; jnz 1f; call *%%rbx; mov $60, %%eax; xor %%edi, %%edi; syscall; 1:"
                     : "+a"(result)
                     : "D"(0x50f00), "S"(stack_top), "b"(body)
                     : "rcx", "r11", "memory");
}

// A function that only returns this, unless shadowemu runs its own in its place.
#define NOT_REPLACED 0x5157
#define STUB(name) __asm__(".pushsection .text; .globl " #name "; .type " #name ", @function; " #name \
                           ": mov $0x5157, %eax; ret; .size " #name ", 6; .popsection");

// These two make the program pass for glibc.
STUB(__libc_start_main) STUB(_IO_list_all)
STUB(malloc) STUB(calloc) STUB(realloc) STUB(free) STUB(memalign)
void *malloc(uint64_t), *calloc(uint64_t, uint64_t), *realloc(void *, uint64_t), *memalign(uint64_t, uint64_t);
void free(void *);

// `stack` holds the argument count, the arguments, the environment and the auxiliary vector.
int start(long *stack);
__asm__(".pushsection .text; .globl _start; _start: mov %rsp, %rdi; call start; mov %eax, %edi;"
        "mov $231, %eax; syscall; .popsection");
