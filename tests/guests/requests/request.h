/* Issues client requests, so that these tests need no Valgrind headers. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    RUNNING = 0x1001, DISCARD_TRANSLATIONS, REPLACES_MALLOC, TOOL_NAME,
    COUNT_ERRORS = 0x1201, MONITOR,
    MALLOCLIKE = 0x1301, FREELIKE, CREATE_POOL, DESTROY_POOL, POOL_ALLOC, POOL_FREE, POOL_TRIM, MOVE_POOL,
    POOL_CHANGE, POOL_EXISTS, RESIZE_IN_PLACE,
    PRINTF = 0x1403, PRINTF_BACKTRACE,
    STACK_REGISTER = 0x1501, STACK_DEREGISTER, STACK_CHANGE,
    SILENCE_THREAD = 0x1801,
    MAKE_NOACCESS = 0x4d430000, MAKE_UNDEFINED, MAKE_DEFINED, DISCARD_BLOCK, CHECK_ADDRESSABLE, CHECK_DEFINED,
    LEAK_CHECK, COUNT_LEAKS, GET_VBITS, SET_VBITS, CREATE_BLOCK, DEFINE_IF_ADDRESSABLE, COUNT_LEAK_BLOCKS,
    WATCH_RANGE, IGNORE_RANGE,
};

/* The result when nothing answers. */
#define UNANSWERED 777

static inline __attribute__((always_inline)) long send_request(volatile long words[6]) {
    long result = UNANSWERED;
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
                     : "+d"(result) : "a"(words) : "cc", "memory");
    return result;
}

#define REQUEST_PADDED(code, a, b, c, d, e, ...) \
    send_request((volatile long[6]){code, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e)})
#define REQUEST(...) REQUEST_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

#define EXPECT(condition) ((condition) ? 0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1), 0))
