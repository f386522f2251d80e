// Inlined calls are frames, wherever the debug info is kept and however it is packed.
//@ build: gcc -O2 -g
//@ build: gcc -O2 -g -gz
//@ build: gcc -O2 -g -Wl,--compress-debug-sections=zstd
//@ build: gcc -O2 -g -gsplit-dwarf
//@ build: gcc -O2 -g -fno-asynchronous-unwind-tables
//@ build: clang -O2 -gdwarf-4 -gsplit-dwarf
//@ log: at 0x*: is_due (inlined.c:17)
//@ log: by 0x*: poll_job (inlined.c:22)
//@ log: by 0x*: main (inlined.c:27)
//@ log: job->deadline (int) was never written
#include "../use.h"

struct job { int id, deadline; };

static inline __attribute__((always_inline)) void is_due(struct job *job) {
    BRANCH(job->deadline > 0); //~ UninitCondition
    ESCAPE(job);
}

NOINLINE void poll_job(struct job *job) {
    is_due(job);
}

int main(void) {
    struct job *job = fresh(sizeof *job);
    poll_job(job);
    free(job);
}
