/* What the generated programs of C and C++ share. */
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif
#define NEW(type, count) ((type *)fresh((count) * sizeof(type)))

int lookup[8];
volatile int noted;

/* A branch around a call with no effect would be harmless, and so not reported. */
OPAQUE void note(int what) { noted += what + 1; }
OPAQUE void keep(const void *bytes) { __asm__ volatile("" : : "r"(bytes) : "memory"); }
OPAQUE int pick(int number) { __asm__ volatile("" : "+r"(number)); return number; }
OPAQUE void *hide(void *bytes) { __asm__ volatile("" : "+r"(bytes) : : "memory"); return bytes; }
OPAQUE void *fresh(size_t size) { return hide(malloc(size)); }
OPAQUE void clear(void *bytes, size_t size) { __builtin_memset(bytes, 0, size); }
