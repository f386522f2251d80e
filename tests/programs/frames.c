// Sets the stack pointer from RBP: to end an aligned frame or, with an argument, to switch stacks.
void aligned_leaf(void), run_on(char *top);

__asm__("aligned_leaf: push %rbp; mov %rsp, %rbp; and $-32, %rsp; sub $512, %rsp; movq $1, (%rsp);"
        "mov %rbp, %rsp; pop %rbp; ret;"
        "run_on: push %rbp; mov %rsp, %rax; mov %rdi, %rbp; mov %rbp, %rsp; push %rax; call aligned_leaf;"
        "pop %rsp; pop %rbp; ret");

int main(int argc, char **argv) {
    char stack[4096];
    aligned_leaf();
    if (argc > 1) run_on(stack + sizeof stack);
    return 0;
}
