// A program's own `operator new` runs, and the blocks under it are still checked.
//@ build: g++ -O0 -g
//@ build: clang++ -O2 -g
//@ build: g++ -O2 -g -static
//@ stdout: 2 calls
#include "../use.h"
#include <cstdio>
#include <string>

static int calls;

void *operator new(size_t size) { return calls++, malloc(size); }
void operator delete(void *block) noexcept { free(block); }

int main() {
    std::string text(100, 'x');
    ESCAPE(text.data());
    char *bytes = new char[8];
    ESCAPE(bytes);
    delete[] bytes;
    BRANCH(*(volatile char *)bytes); //~ InvalidRead
    printf("%d calls\n", calls);
}
