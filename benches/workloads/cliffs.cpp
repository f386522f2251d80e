// Small patterns on which a fast path could give out: `cliffs NAME` runs one, and `cliffs` lists them.
// All are correct programs, except those whose names begin with "bug-".
#include <alloca.h>
#include <immintrin.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <valgrind/memcheck.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <complex>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#define OPAQUE __attribute__((noinline, noipa))

using Sum = std::uint64_t;

// Makes the optimiser forget what it knows of memory.
static void forget(const void *pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

template <class T> static T *unset(std::size_t count) {
    auto *block = static_cast<T *>(std::malloc(count * sizeof(T)));
    forget(block);
    return block;
}

template <class Body> static Sum repeat(long times, Body body) {
    Sum sum = 0;
    for (long i = 0; i < times; i++) sum += body(i);
    return sum;
}

struct Padded { char tag; double weight; short port; long key; };
struct __attribute__((packed)) Packed { char tag; int spare; long key; char name[7]; };
struct Flags { unsigned kind : 3, spare : 9, count : 12; };
using Token = std::variant<char, long, Padded>;

OPAQUE static std::optional<double> parse(long i) { return i % 3 ? std::optional(i * 0.5) : std::nullopt; }
OPAQUE static Token scan(long i) { return i % 4 ? Token(char(i)) : Token(i); }
OPAQUE static long by_value(Padded record) { return record.key; }
OPAQUE static void thrower(long i) { if (i >= 0) throw i; }
OPAQUE static void jumper(jmp_buf back) { _longjmp(back, 1); }
OPAQUE static long depth(long n) { return n ? depth(n - 1) ^ n : 0; }
OPAQUE static long big_frame(long i) { char page[4096]; page[i & 4095] = 1; forget(page); return page[i & 4095]; }
OPAQUE static long dynamic_frame(long i) { auto *bytes = static_cast<char *>(alloca(i % 300 + 1)); *bytes = 1; forget(bytes); return *bytes; }
OPAQUE static long aligned_frame(long i) { alignas(64) long line[8]; line[i & 7] = i; forget(line); return line[i & 7]; }
OPAQUE static int is_marked(const int *value) { if (*value == 77) { asm volatile("nop"); return 1; } return 0; }

OPAQUE static long add_all(int count, ...) {
    va_list rest;
    va_start(rest, count);
    long sum = 0;
    while (count--) sum += long(va_arg(rest, double));
    va_end(rest);
    return sum;
}

static ucontext_t caller, coroutine;

static const struct { const char *name; Sum (*run)(); } PATTERNS[] = {
    {"padded-sort", [] {
        auto *records = unset<Padded>(2000);
        return repeat(300, [&](long round) {
            for (long i = 0; i < 2000; i++) records[i].tag = 1, records[i].key = (i + round) * 7919 % 2003;
            std::sort(records, records + 2000, [](auto &a, auto &b) { return a.key < b.key; });
            return records[9].key;
        });
    }},
    {"packed-copy", [] {
        auto *records = unset<Packed>(512);
        for (long i = 0; i < 512; i++) records[i].key = i;
        return repeat(20'000'000, [&](long i) { records[i & 511] = records[i * 7 & 511]; forget(records); return records[3].key; });
    }},
    {"by-value", [] {
        auto *record = unset<Padded>(1);
        return repeat(20'000'000, [&](long i) { record->key = i; return by_value(*record); });
    }},
    {"optional", [] { return repeat(30'000'000, [](long i) { return long(parse(i).value_or(1)); }); }},
    {"variant", [] {
        std::vector<Token> tokens(64);
        return repeat(15'000'000, [&](long i) { tokens[i & 63] = scan(i); return tokens[i * 5 & 63].index(); });
    }},
    {"bit-fields", [] {
        auto *flags = unset<Flags>(256);
        return repeat(50'000'000, [&](long i) { flags[i & 255].count = i; forget(flags); return unsigned(flags[i & 255].count); });
    }},
    {"spare-lane", [] {
        auto *points = unset<__m128>(256);
        for (int i = 0; i < 256 * 4; i++) if (i % 4 < 3) reinterpret_cast<float *>(points)[i] = i;
        return repeat(30'000'000, [&](long i) {
            __m128 &point = points[i & 255];
            point = _mm_sqrt_ps(_mm_max_ps(point * point, _mm_set1_ps(1)));
            return long(point[0]);
        });
    }},
    {"short-strings", [] {
        std::vector<std::string> words(64, "seed");
        return repeat(6'000'000, [&](long i) { std::string word(1 + i % 12, 'x'); words[i & 63].swap(word); return word.size(); });
    }},
    {"closures", [] {
        return repeat(15'000'000, [](long i) {
            std::function<long()> first = [tag = char(i)] { return long(tag); }, second = first;
            forget(&second);
            return second();
        });
    }},
    {"harmless-branch", [] {
        auto *value = unset<int>(1);
        return repeat(3'000'000, [&](long i) { is_marked(value); return i; });
    }},
    {"bug-branch", [] {
        auto *value = unset<int>(1);
        return repeat(3'000'000, [&](long i) { if (*static_cast<volatile int *>(value) == 77) std::puts("77"); return i; });
    }},
    {"bug-read", [] {
        auto *bytes = unset<char>(8);
        return repeat(3'000'000, [&](long i) { (void)*static_cast<volatile char *>(bytes + 8); return i; });
    }},
    {"alloca", [] { return repeat(30'000'000, dynamic_frame); }},
    {"aligned-frame", [] { return repeat(40'000'000, aligned_frame); }},
    {"big-frame", [] { return repeat(5'000'000, big_frame); }},
    {"recursion", [] { return repeat(500, [](long) { return depth(50'000); }); }},
    {"varargs", [] { return repeat(10'000'000, [](long i) { return add_all(3, 1.0, 2.0, double(i)); }); }},
    {"exceptions", [] { return repeat(40'000, [](long i) { try { thrower(i); } catch (long caught) { return caught; } return 0L; }); }},
    {"longjmp", [] { return repeat(5'000'000, [](long) { jmp_buf back; if (!_setjmp(back)) jumper(back); return 1; }); }},
    {"coroutines", [] {
        getcontext(&coroutine);
        coroutine.uc_stack = {unset<char>(1 << 16), 0, 1 << 16};
        makecontext(&coroutine, [] { for (;;) swapcontext(&coroutine, &caller); }, 0);
        return repeat(300'000, [](long) { return swapcontext(&caller, &coroutine) + 1; });
    }},
    {"long-double", [] { long double x = 1; return repeat(10'000'000, [&](long i) { x = x * 0.5L + sqrtl(i); return long(x) & 1; }); }},
    {"libm", [] { return repeat(3'000'000, [](long i) { return long(std::abs(std::exp(std::complex(1.0, i * 0.001))) * 9); }); }},
    {"rounding", [] { return repeat(5'000'000, [](long i) { std::fesetround(i & 1 ? FE_DOWNWARD : FE_TONEAREST); return std::lrint(i * 0.3); }); }},
    {"wide-division", [] { return repeat(15'000'000, [](long i) { return Sum((static_cast<unsigned __int128>(i) << 70) / (i | 3)); }); }},
    {"atomics", [] {
        std::mutex lock;
        std::atomic<long> count{0};
        return repeat(10'000'000, [&](long i) { std::lock_guard held(lock); return count.fetch_or(i) & count.exchange(i); });
    }},
    {"string-scan", [] {
        std::string text(200, 'a');
        return repeat(1'000'000, [&](long) {
            const char *at = text.c_str();
            long left = -1;
            asm volatile("repne scasb" : "+D"(at), "+c"(left) : "a"(0) : "memory", "cc");
            return ~left;
        });
    }},
    {"formatting", [] { return repeat(500'000, [](long i) { char line[80]; return std::snprintf(line, sizeof line, "%ld %s %g", i, "of", i * 0.25); }); }},
    {"pool-requests", [] {
        auto *pool = unset<char>(4096);
        VALGRIND_MAKE_MEM_NOACCESS(pool, 4096);
        VALGRIND_CREATE_MEMPOOL(pool, 0, 0);
        return repeat(2'000'000, [&](long i) {
            char *object = pool + (i & 63) * 64;
            VALGRIND_MEMPOOL_ALLOC(pool, object, 48);
            *object = 1;
            VALGRIND_MEMPOOL_FREE(pool, object);
            return i;
        });
    }},
    {"calloc", [] { return repeat(100'000, [](long i) { auto *block = static_cast<char *>(std::calloc(1 << (8 + i % 11), 1)); forget(block); long first = *block; std::free(block); return first + 1; }); }},
    {"growing-vector", [] { return repeat(20, [](long) { std::vector<long> all; for (long i = 0; i < 1'000'000; i++) all.push_back(i); return all.size(); }); }},
    {"aligned-blocks", [] { return repeat(1'000'000, [](long i) { void *block = std::aligned_alloc(64 << i % 4, 512); forget(block); std::free(block); return i; }); }},
    {"mappings", [] {
        return repeat(50'000, [](long) {
            auto *pages = static_cast<char *>(mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
            *pages = 1;
            return munmap(pages, 1 << 16) + 1;
        });
    }},
};

int main(int argc, char **argv) {
    for (const auto &pattern : PATTERNS) {
        if (argc < 2) std::puts(pattern.name);
        else if (!std::strcmp(argv[1], pattern.name)) return std::printf("%lu\n", pattern.run()) < 0;
    }
    return argc >= 2;
}
