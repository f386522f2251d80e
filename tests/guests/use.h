#include <stdlib.h>

#define NOINLINE __attribute__((noinline))
/* Makes the compiler assume that anything may have happened to the memory at `pointer`. */
#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
/* A real branch on `condition`, with an effect. */
#define BRANCH(condition) do { if (condition) __asm__ volatile("incl %0" : "+m"(branches_taken) : : "memory"); } while (0)

static __attribute__((unused)) int branches_taken;

static inline void *fresh(size_t size) {
    void *block = malloc(size);
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}
