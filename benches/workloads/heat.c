// Heat spreading through a plate: loops that the compiler vectorises.
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 256, STEPS = 6000 };
typedef float Row[SIDE];

static void step(Row *restrict next, Row *restrict now) {
    for (int y = 1; y < SIDE - 1; y++)
        for (int x = 1; x < SIDE - 1; x++)
            next[y][x] = 0.6f * now[y][x] + 0.1f * (now[y - 1][x] + now[y + 1][x] + now[y][x - 1] + now[y][x + 1]);
}

int main(void) {
    Row *plates[2] = {calloc(SIDE, sizeof(Row)), calloc(SIDE, sizeof(Row))};
    for (int y = 1; y < SIDE - 1; y++)
        for (int x = 1; x < SIDE - 1; x++)
            plates[0][y][x] = 1 + (x * y) % 100;
    for (int time = 0; time < STEPS; time++)
        step(plates[~time & 1], plates[time & 1]);
    printf("%.3f\n", plates[0][SIDE / 2][SIDE / 2]);
    free(plates[0]);
    free(plates[1]);
}
