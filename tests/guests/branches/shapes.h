/* Each shape tests `value`, which was never written, and is harmless exactly if `present` is zero. */
#include "../use.h"
#include <stdio.h>
#include <string.h>

struct optional { int value, other; char present; };

static volatile long sink;

/* RDI is the item, RSI some memory, and RAX the result. */
#define SHAPE(name, code) \
    static NOINLINE long name(struct optional *item, long *memory) { \
        long result; \
        __asm__ volatile("xor %%eax, %%eax;" code : "=&a"(result), "+D"(item), "+S"(memory) : : "rcx", "rdx", "r8", "xmm1", "memory"); \
        return result; \
    }

static NOINLINE struct optional *make(int present) {
    struct optional *item = fresh(sizeof *item);
    item->present = present;
    return item;
}
