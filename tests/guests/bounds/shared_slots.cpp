// Larger objects that start where a variable does are no overruns of it.
//@ build: g++ -std=c++17 -O0 -g -fno-builtin -fstack-protector-strong
//@ build: g++ -std=c++17 -O2 -g -fno-builtin
//@ build: clang++ -std=c++17 -O0 -g -fno-builtin
//@ build: clang++ -std=c++17 -O2 -g -fno-builtin
#include <cstdio>
#include <cstring>

#define APART __attribute__((noinline)) static

struct Halves {
    char left[40], right[200];
};

struct Entry {
    long key, value;
};

#define ENTRY(name) static const Entry name __attribute__((used, section("entries"), aligned(16))) = {1, 2}
ENTRY(first);
ENTRY(second);
extern const Entry __start_entries[], __stop_entries[];
extern "C" char __bss_start[], _end[];

static volatile size_t whole = sizeof(Halves), sink;

APART Halves make() {
    Halves made;
    memset(&made, 1, whole);
    return made;
}

APART void use(const void *start) {
    sink = *static_cast<const char *>(start);
}

APART void temporary_before_first_use() {
    char small[40];
    use(make().right);
    memset(small, 0, sizeof small);
    use(small);
}

APART void neighbouring_scopes(bool is_short) {
    if (is_short) {
        char text[40];
        memset(text, 0, whole / 6);
        use(text);
    } else {
        char text[240];
        memset(text, 0, whole);
        use(text);
    }
}

APART void parts_of_nameless_objects() {
    auto [left,
          right] = make();
    use(left), use(right);
    union {
        char bytes[4];
        Halves halves;
    };
    memset(&halves, 0, whole);
    use(bytes);
}

APART void pushed_arguments() {
    char one[20], other[20];
    sprintf(one, "%d%d%d%d%d%d%13d", 1, 2, 3, 4, 5, 6, 7);
    sprintf(other, "%d%d%d%d%d%d%d%12d", 1, 2, 3, 4, 5, 6, 7, 8);
    use(one), use(other);
}

int main() {
    temporary_before_first_use();
    neighbouring_scopes(whole == 0);
    neighbouring_scopes(whole != 0);
    parts_of_nameless_objects();
    pushed_arguments();
    Entry copies[2];
    memcpy(copies, __start_entries, (__stop_entries - __start_entries) * sizeof(Entry));
    sink = memchr(__bss_start, 0x5a, _end - __bss_start) != nullptr;
}
