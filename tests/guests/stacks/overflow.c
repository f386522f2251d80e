// Overflowing the main stack says so, in the words that cargo-valgrind looks for.
//@ options: --main-stacksize=1048576
//@ status: signal 11
//@ log: overflowed its stack of 1,048,576 bytes
//@ log: main thread stack using the --main-stacksize= flag
int main(void) {
    __asm__ volatile("1: push $0; jmp 1b"); //~ InvalidWrite
}
