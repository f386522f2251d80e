// Optimisers compute on members that a tag says are not there, and drop the results.
//@ build: g++ -std=c++17 -O3 -g -march=x86-64-v3
//@ build: clang++ -std=c++17 -O3 -g -march=x86-64-v3
//@ build: clang++ -std=c++17 -Os -g
#include "../use.h"
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <new>
#include <optional>

template <class T> struct Cell {
    Cell() {}
    bool full;
    T value;
};

template <class T> NOINLINE T total(const Cell<T> *cells, int count) {
    T sum = 0;
    for (int at = 0; at < count; at++) sum += cells[at].full ? cells[at].value * 3 : 1;
    return sum;
}

template <class T> NOINLINE int within(const Cell<T> *cells, int count) {
    int found = 0;
    for (int at = 0; at < count; at++) found += cells[at].full && cells[at].value > 5 && cells[at].value < 40;
    return found;
}

template <class T> NOINLINE T greatest(const Cell<T> *cells, int count) {
    T best = 0;
    for (int at = 0; at < count; at++) {
        T value = cells[at].value;
        best = std::max(best, cells[at].full ? value : T(0));
    }
    return best;
}

template <class T> NOINLINE int ordered(std::optional<T> a, std::optional<T> b) { return (a < b) + 2 * (a == b) + 4 * (a.value_or(9) > 8); }

template <class T> void run() {
    constexpr int count = 67;
    auto *cells = new (fresh(count * sizeof(Cell<T>))) Cell<T>[count];
    auto *options = new (fresh(count * sizeof(std::optional<T>))) std::optional<T>[count];
    for (int at = 0; at < count; at++)
        if ((cells[at].full = at % 3 == 0)) options[at] = cells[at].value = T(at * 7 % 50);
    ESCAPE(cells);
    ESCAPE(options);
    int orders = 0;
    for (int at = 1; at < count; at++) orders = orders % 1000 * 3 + ordered(options[at - 1], options[at]);
    std::sort(options, options + count);
    printf("%g %d %g %d %g\n", double(total(cells, count)), within(cells, count), double(greatest(cells, count)), orders,
           double(*options[count - 1]));
    free(cells);
    free(options);
}

int main() {
    run<uint8_t>();
    run<int16_t>();
    run<int32_t>();
    run<uint64_t>();
    run<float>();
    run<double>();
}
