// Arithmetic on whole words of which only some bits have been written.
//@ build: gcc -O2 -g
//@ build: gcc -O3 -g -march=x86-64-v3
//@ build: clang -O2 -g
//@ build: clang -O3 -g -march=x86-64-v3
#include "../use.h"
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct header { uint64_t unset : 13, length : 19, gap : 3; int64_t delta : 21, rest : 7, last : 1; };

static NOINLINE int step(struct header *header) {
    header->length += 300;
    header->delta -= header->length;
    return header->delta < 0 && header->length > 512 ? header->last : --header->length == 0;
}

static NOINLINE int first_clear(const uint64_t *map, int bits) {
    uint64_t clear = ~*map;
    int found = clear ? __builtin_ctzll(clear) : 64;
    return found < bits ? found : -1;
}

static NOINLINE int compare_prefix(const char *a, const char *b) {
    uint64_t x, y;
    memcpy(&x, a, 8), memcpy(&y, b, 8);
    x = __builtin_bswap64(x), y = __builtin_bswap64(y);
    return (x > y) - (x < y);
}

static NOINLINE unsigned varint(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    uint64_t ends = ~word & 0x8080808080808080, used = word & (ends ^ (ends - 1));
    return (used & 0x7f) | (used >> 1 & 0x3f80) | __builtin_popcountll(ends & -ends) << 20;
}

static NOINLINE uint64_t below_first_mark(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    word &= 0x0808080808080808;
    return ~word & (word - 1);
}

static NOINLINE unsigned hash_of_tail(const char *bytes, int count) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    return (word << (64 - 8 * count)) * 0x9e3779b97f4a7c15 >> 40;
}

int main(void) {
    struct header *header = fresh(sizeof *header);
    uint64_t *map = fresh(8);
    char *a = fresh(8), *b = fresh(8);
    header->length = 5, header->delta = 700, header->last = -1;
    for (int bit = 0; bit < 20; bit++) *map = (*map & ~(1ul << bit)) | (uint64_t)(bit != 11) << bit;
    memcpy(a, "\x96\x01z", 3), memcpy(b, "\x96\x02", 2);
    for (int turn = 0; turn < 3; turn++) printf("%d ", step(header));
    printf("%d %d %x %x\n", first_clear(map, 20), compare_prefix(a, b), varint(a), hash_of_tail(a, 3));
    printf("%lx\n", below_first_mark(a));
    free(header), free(map), free(a), free(b);
}
