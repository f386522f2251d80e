// Operators that are inlined, keep blocks for reuse or have blocks of their own draw no mismatch.
//@ build: g++ -O0 -g -std=c++17 -DCACHE
//@ build: g++ -O0 -g -std=c++17 -DHEADER=16
//@ build: g++ -O0 -g -std=c++17 -DLEDGER
//@ build: g++ -O2 -g -std=c++17 -w
//@ build: clang++ -O2 -g -std=c++17 -fsized-deallocation
#include "../use.h"
#include <string>

#ifndef HEADER
#define HEADER 0
#endif

static void *cached;

NOINLINE void *operator new(size_t size) {
#ifdef LEDGER
    void *entry = malloc(16), *block = malloc(size);
    return free(entry), block;
#endif
    if (void *block = size <= 16 ? cached : nullptr) return cached = nullptr, block;
    return (char *)malloc(size + HEADER) + HEADER;
}
void operator delete(void *block) noexcept { free((char *)block - HEADER); }
void operator delete(void *block, size_t size) noexcept {
#ifdef CACHE
    if (size == 16 && !cached) return void(cached = block);
#endif
    operator delete(block);
}
void *operator new[](size_t size) { return operator new(size); }
void operator delete[](void *block) noexcept { operator delete(block); }

struct Pair { long first, second; };

int main() {
    void (*volatile release)(void *) = operator delete[];
    for (int round = 0; round < 3; round++) {
        std::string text(100, 'x');
        Pair *pair = new Pair;
        ESCAPE(pair);
        delete pair;
        char *bytes = new char[16];
        ESCAPE(bytes);
        release(bytes);
    }
}
