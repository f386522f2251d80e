// Mismatches are reported under a program's own operators, which still run.
//@ build: g++ -O0 -g -w -std=c++17
//@ build: clang++ -O0 -g -w -std=c++17 -fsized-deallocation
//@ stdout: 7 calls
#include <cstdio>
#include <cstdlib>
#include <new>

static int calls;

void *operator new(size_t size) { return calls++, malloc(size ? size : 1); }
void operator delete(void *block) noexcept { free(block); }              //~ MismatchedFree
void operator delete(void *block, size_t) noexcept { std::free(block); } //~ MismatchedFree, MismatchedAllocateDeallocateSize

struct Base { long first; };
struct Derived : Base { long second; };

int main() {
    delete new long;
    delete[] new long[3];
    delete[] new (std::nothrow) char[0];
    delete (long *)nullptr;
    free(malloc(8));

    delete new long[3];
    delete[] new long;
    delete (Base *)new Derived;
    free(new long); //~ MismatchedFree
    printf("%d calls\n", calls);
}
