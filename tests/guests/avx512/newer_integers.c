// What compilers emit for integer code on Sapphire Rapids and Arrow Lake, beside plain C that does the same.
//@ build: gcc -O1 -g
//@ stdout: 0 wrong
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef union {
    int32_t __attribute__((vector_size(16))) all;
    int8_t s8[16];
    uint8_t u8[16];
    int16_t s16[8];
    uint16_t u16[8];
    uint32_t u32[4];
    uint64_t u64[2];
} Vector;

static int wrong;

static void expect(const char *name, Vector got, Vector wanted) {
    if (memcmp(&got, &wanted, sizeof got)) wrong++, puts(name);
}

// Older assemblers lack these, so they are spelt out: VEX.128.0F38 with this prefix and opcode, on xmm0 to xmm2.
#define DOT(name, prefix, opcode, first, second, count) do { \
    Vector got = sum, wanted = sum; \
    asm("movups %0, %%xmm0; movups %1, %%xmm1; movups %2, %%xmm2; .byte 0xc4, 0xe2, 0x70 + " #prefix ", " #opcode ", 0xc2;" \
        "movups %%xmm0, %0" : "+m"(got) : "m"(a), "m"(b) : "xmm0", "xmm1", "xmm2"); \
    for (int at = 0; at < 4 * count; at++) wanted.u32[at / count] += (int64_t)a.first[at] * b.second[at]; \
    expect(#name, got, wanted); \
} while (0)

static Vector draw(void) {
    static uint64_t state = 1;
    Vector drawn;
    for (int at = 0; at < 2; at++) drawn.u64[at] = state = state * 6364136223846793005 + 1442695040888963407;
    return drawn;
}

int main(void) {
    for (int round = 0; round < 200; round++) {
        Vector a = draw(), b = draw(), sum = draw(), got = sum, wanted = sum;
        DOT(vpdpbssd, 3, 0x50, s8, s8, 4); DOT(vpdpbsud, 2, 0x50, s8, u8, 4); DOT(vpdpbuud, 0, 0x50, u8, u8, 4);
        DOT(vpdpwsud, 2, 0xd2, s16, u16, 2); DOT(vpdpwusd, 1, 0xd2, u16, s16, 2); DOT(vpdpwuud, 0, 0xd2, u16, u16, 2);

        const uint64_t low_52 = (1ul << 52) - 1;
        asm("%{vex%} vpmadd52luq %2, %1, %0" : "+x"(got.all) : "x"(a.all), "x"(b.all));
        for (int at = 0; at < 2; at++) wanted.u64[at] += a.u64[at] * b.u64[at] & low_52;
        expect("vpmadd52luq", got, wanted);

        Vector first_word = {0};
        first_word.u16[0] = a.u16[0];
        asm("vmovw %1, %0" : "+x"(got.all) : "m"(a.u16[0]));
        expect("vmovw from memory", got, first_word);
        asm("vmovw %1, %0" : "=x"(got.all) : "r"(a.u32[0]));
        expect("vmovw from a register", got, first_word);
        asm("vmovw %1, %0" : "+r"(got.u32[0]) : "x"(a.all));
        expect("vmovw to a register", got, first_word);
        asm("vmovsh %1, %0" : "+x"(got.all) : "m"(a.u16[0]));
        expect("vmovsh from memory", got, first_word);

        got = wanted = b, wanted.u16[0] = a.u16[0];
        asm("vmovw %1, %0" : "+m"(got) : "x"(a.all));
        expect("vmovw to memory", got, wanted);
        asm("vmovsh %1, %2, %0" : "=x"(got.all) : "x"(a.all), "x"(b.all));
        expect("vmovsh", got, wanted);
    }
    printf("%d wrong\n", wrong);
}
