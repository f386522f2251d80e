// A block goes back to the family that made it, with its size and alignment. A failed `new` throws.
//@ build: g++ -O0 -g -w -std=c++17
//@ build: g++ -O0 -g -w -std=c++17 -static
//@ build: g++ -O0 -g -w -std=c++17 -static-libstdc++
//@ log: Mismatched new/delete size value: 8
//@ stdout: handler
//@ stdout: thrown
//@ stdout: null
#include <cstdio>
#include <cstdlib>
#include <new>

struct alignas(64) Wide { char bytes[64]; };

int main() {
    delete new Wide;
    delete[] new Wide[2];
    free(new int);                       //~ MismatchedFree
    delete new int[2];                   //~ MismatchedFree
    delete[] (char *)malloc(1);          //~ MismatchedFree
    operator delete(operator new(4), 8); //~ MismatchedAllocateDeallocateSize
    operator delete(new Wide);           //~ MismatchedAllocateDeallocateAlignment

    volatile size_t huge = 1ul << 60;
    std::set_new_handler([] { puts("handler"), std::set_new_handler(nullptr); });
    try {
        new char[huge];
    } catch (const std::bad_alloc &) {
        puts("thrown");
    }
    if (!new (std::nothrow) char[huge]) puts("null");
}
