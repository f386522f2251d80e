// What gcc emits for _Float16 on Sapphire Rapids, scalar and vectorised, beside libgcc's arithmetic.
//@ build: gcc -O3 -g -fno-math-errno -fno-trapping-math -mprefer-vector-width=512
//@ stdout: 0 wrong
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef _Float16 half;
// Whole vectors of each size, and a scalar tail.
enum { COUNT = 32 + 16 + 7 };

static half a[COUNT], b[COUNT], c[COUNT], small[COUNT];
static int64_t whole[COUNT];
static double real[COUNT];
static int wrong;

#define CHECK(name, type, on_halves, plainly) \
    __attribute__((target("arch=sapphirerapids"), noipa)) static void name##_on_halves(type *restrict out, int count) { \
        for (int i = 0; i < count; i++) out[i] = on_halves; \
    } \
    static void name(void) { \
        type got[COUNT]; \
        name##_on_halves(got, COUNT); \
        for (int i = 0; i < COUNT; i++) { \
            type wanted = plainly; \
            if (memcmp(&got[i], &wanted, sizeof wanted) && (got[i] == got[i] || wanted == wanted)) wrong++, puts(#name); \
        } \
    }
#define SAME(name, type, expression) CHECK(name, type, expression, expression)

SAME(add, half, a[i] + b[i]) SAME(subtract, half, a[i] - b[i])
SAME(multiply, half, a[i] * b[i]) SAME(divide, half, a[i] / b[i])
SAME(least, half, a[i] < b[i] ? a[i] : b[i]) SAME(most, half, a[i] > b[i] ? a[i] : b[i])
SAME(order, short, (a[i] <= b[i]) + 2 * (a[i] != c[i]))
CHECK(root, half, __builtin_sqrtf16(a[i]), ({ double x = a[i]; asm("sqrtsd %0, %0" : "+x"(x)); x; }))
CHECK(fused, half, a[i] * b[i] + c[i], (long double)a[i] * b[i] + c[i])
CHECK(negated, half, c[i] - a[i] * b[i], c[i] - (long double)a[i] * b[i])
CHECK(cut, half, __builtin_truncf16(small[i]), (int)small[i])
SAME(from_short, half, (int16_t)whole[i]) SAME(from_unsigned_short, half, (uint16_t)whole[i])
SAME(from_int, half, (int32_t)whole[i]) SAME(from_unsigned, half, (uint32_t)whole[i])
SAME(from_long, half, whole[i]) SAME(from_unsigned_long, half, (uint64_t)whole[i])
SAME(from_float, half, (float)real[i]) SAME(from_double, half, real[i])
SAME(to_float, float, a[i]) SAME(to_double, double, a[i])
SAME(to_short, int16_t, -small[i]) SAME(to_unsigned_short, uint16_t, small[i])
SAME(to_int, int32_t, -small[i]) SAME(to_unsigned, uint32_t, small[i])
SAME(to_long, int64_t, -small[i]) SAME(to_unsigned_long, uint64_t, small[i])

static void (*const checks[])(void) = {
    add, subtract, multiply, divide, least, most, order, root, fused, negated, cut,
    from_short, from_unsigned_short, from_int, from_unsigned, from_long, from_unsigned_long, from_float, from_double,
    to_float, to_double, to_short, to_unsigned_short, to_int, to_unsigned, to_long, to_unsigned_long,
};

static uint64_t draw(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 32;
}

static half half_of(uint16_t bits) {
    return (union { uint16_t bits; half value; }){bits}.value;
}

int main(void) {
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < COUNT; i++) {
            a[i] = half_of(draw()), b[i] = half_of(draw()), c[i] = half_of(draw()), small[i] = half_of(draw() % 0x7800);
            whole[i] = (int64_t)draw() >> (40 + draw() % 24);
            // Halfway between two halves, or beside that by less than a float can tell.
            uint16_t low = draw() % 0x7bff;
            real[i] = ((double)half_of(low) + half_of(low + 1)) / 2 * (1 + ((int)(draw() % 3) - 1) * 0x1p-40);
        }
        for (unsigned at = 0; at < sizeof checks / sizeof *checks; at++) checks[at]();
    }
    printf("%d wrong\n", wrong);
}
