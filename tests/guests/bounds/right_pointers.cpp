// Correct code whose pointers could be mistaken for strays, or for pointers to dead variables.
//@ build: g++ -O0 -g -w -std=c++17 -pthread
//@ build: clang++ -O0 -g -w -std=c++17 -pthread
//@ build: g++ -O0 -g -w -std=c++17 -pthread -fstack-protector-all -no-pie -fno-pie
//@ build: g++ -O2 -g -w -std=c++17 -pthread
#include <algorithm>
#include <csetjmp>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

#define APART __attribute__((noinline)) static
static volatile long sink;
int first[8] = {1}, lone = 2, second[8] = {3}, third[8] = {4};

APART void backwards(const int *begin, const int *end) { while (end != begin) sink = *--end; }
APART void from_one(const int *values, long count) { for (long i = 1; i <= count; i++) sink = values[i]; }
APART long shifted(long letter) { return third[letter - 8] + *(second + 8 - letter); }

static void folded_addresses() {
    int a[4] = {}, b[4] = {}, c[4] = {};
    std::string unwinds = "so that the calls below are invokes";
    backwards(a, a + 4), backwards(b, b + 4), backwards(c, std::end(c));
    from_one(a - 1, 4), from_one(b - 1, 4), from_one(c - 1, 4);
    backwards(first, first + 8), backwards(second, second + 8), backwards(third, third + 8);
    from_one(first - 1, 8), from_one(second - 1, 8), from_one(third - 1, 8);
    sink = shifted(8);
    for (int value : {1, 2, 3, 4}) sink = value + std::max(a[0], 5);
}

// Before a switch, clang folds constants into addresses in C too.
APART void before_switch(long letter) {
    int a[4] = {}, b[4] = {}, c[4] = {}, *end = b + 4;
    switch (b[letter - 4] + a[letter - 1]) {
    case 0: sink = *--end + c[0]; break;
    case 7: sink = 1;
    }
}

// The library stores the very pointer that tracked code stored before, when another variable lies there.
static char *end;
APART void own_store() { char one[16] = "1"; end = one; sink = *end; }
APART void library_store() { char two[16] = "x"; strtol(two, &end, 10); sink = *end; }

struct Guard {
    std::function<void()> action;
    ~Guard() { action(); }
};

APART void cleans_up(bool fails) {
    try {
        int count = 0;
        std::string text = "short";
        Guard guard{[&] { sink = ++count + text[0]; }};
        if (fails) throw count;
    } catch (int &thrown) {
        sink = thrown;
    }
}

static jmp_buf way_out;
APART void leaves(int *outer) { int inner[4] = {}; backwards(inner, inner + 4); sink = *outer; longjmp(way_out, 1); }

APART void recurses(int *outer, int depth) {
    for (int round = 0; round < 2; round++) {
        int own[2] = {depth};
        if (depth) recurses(own, depth - 1);
        sink = *outer + own[1];
    }
}

// A pointer is rebuilt from its distance to another.
APART void relocates() {
    char from[32] = {}, to[64] = {}, *cursor = from + 20;
    sink = *(to + (cursor - from) + 30);
}

int main() {
    int outer = 0;
    for (int round = 0; round < 50; round++) {
        folded_addresses(), before_switch(4);
        own_store(), library_store();
        cleans_up(false), cleans_up(true);
        if (!setjmp(way_out)) leaves(&outer);
        recurses(&outer, 3);
        relocates();
    }
    std::thread([&] { recurses(&outer, 2); }).join();
}
