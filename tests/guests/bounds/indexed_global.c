// Optimised code indexes a global from its own address.
//@ build: gcc -O2 -g -w
//@ build: clang -O2 -g -w
//@ log: is 0 bytes after table (int[12]), declared at indexed_global.c:*
int before[12] = {1}, table[12] = {2}, after[12] = {3};

__attribute__((noinline)) int look_up(long index) {
    return table[index]; //~ InvalidRead
}

int main(void) {
    volatile long index = 11, sink;
    for (int round = 0; round < 20000; round++) sink = look_up(index);
    sink = look_up(index + 1);
}
