// Simplifies random expression trees, compiles them to bytecode and runs that: recursion, small blocks and dispatch.
#include <stdio.h>
#include <stdlib.h>

enum kind { CONSTANT, VARIABLE, ADD, MULTIPLY, EXCLUDE, END };
struct node { enum kind kind; unsigned value; struct node *left, *right; };
struct instruction { enum kind kind; unsigned value; };

static unsigned seed = 1;
static unsigned next(void) { return (seed = seed * 1664525 + 1013904223) >> 8; }

static struct node *grow(int depth) {
    struct node *node = malloc(sizeof *node);
    node->kind = depth ? ADD + next() % 3 : next() % 2;
    if (node->kind < ADD)
        node->value = next() % 4;
    else
        node->left = grow(depth - 1), node->right = grow(depth - 1);
    return node;
}

static unsigned apply(enum kind kind, unsigned a, unsigned b) { return kind == ADD ? a + b : kind == MULTIPLY ? a * b + 1 : a ^ b; }

static void fold(struct node *node) {
    if (node->kind < ADD) return;
    fold(node->left), fold(node->right);
    if (node->left->kind != CONSTANT || node->right->kind != CONSTANT) return;
    node->value = apply(node->kind, node->left->value, node->right->value);
    node->kind = CONSTANT;
    free(node->left), free(node->right);
}

// Frees the tree as it goes.
static struct instruction *compile(struct node *node, struct instruction *code) {
    if (node->kind >= ADD)
        code = compile(node->right, compile(node->left, code));
    else
        code->value = node->value;
    code->kind = node->kind;
    free(node);
    return code + 1;
}

static unsigned run(const struct instruction *code, const unsigned *variables) {
    static void *const handlers[] = {&&constant, &&variable, &&add, &&multiply, &&exclude, &&end};
    unsigned stack[16], *top = stack;
    goto *handlers[code->kind];
constant: *top++ = code->value; goto *handlers[(++code)->kind];
variable: *top++ = variables[code->value]; goto *handlers[(++code)->kind];
add: top--, top[-1] += *top; goto *handlers[(++code)->kind];
multiply: top--, top[-1] = top[-1] * *top + 1; goto *handlers[(++code)->kind];
exclude: top--, top[-1] ^= *top; goto *handlers[(++code)->kind];
end: return *stack;
}

int main(void) {
    static struct instruction code[1 << 10];
    unsigned variables[4] = {1, 2, 3, 4};
    for (int tree = 0; tree < 6000; tree++) {
        struct node *root = grow(8);
        fold(root);
        compile(root, code)->kind = END;
        for (int round = 0; round < 100; round++) variables[round % 4] += run(code, variables);
    }
    printf("%u\n", variables[0]);
}
