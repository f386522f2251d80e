// --ignore-range-below-sp allows the accesses that lie wholly in its range, and no others.
//@ options: --ignore-range-below-sp=2048-2045
int main(void) {
    __asm__ volatile("testl %%eax, -2048(%%rsp)" : : : "cc");
    __asm__ volatile("testq %%rax, -2048(%%rsp)" : : : "cc"); //~ InvalidRead
    __asm__ volatile("testl %%eax, -2052(%%rsp)" : : : "cc"); //~ InvalidRead
}
