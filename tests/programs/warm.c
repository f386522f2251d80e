// Runs long enough for each tier to have a part in it.
#include <stdio.h>

struct record { char tag; long key; };

__attribute__((noinline)) long mix(struct record record, long sum) { return sum * 31 + record.key; }

// Compiled code leaves this instruction to the interpreter.
__attribute__((noinline)) int identify(void) {
    unsigned most, rest[3];
    __asm__ volatile("cpuid" : "=a"(most), "=b"(rest[0]), "=c"(rest[1]), "=d"(rest[2]) : "a"(0), "c"(0));
    return most > 0;
}

int main(void) {
    struct record record;
    unsigned long sum = 0;
    for (record.key = 0; record.key < 20000; record.key++) sum = mix(record, sum % 1000003) + identify();
    printf("%lu\n", sum);
}
