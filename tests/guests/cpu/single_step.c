// Asking for single steps stops the program, rather than being ignored.
//@ status: signal 4
//@ log: popf
int main(void) { __asm__ volatile("pushf; orl $0x100, (%rsp); popf"); }
