// Overruns of variables are not looked for with --bounds=no.
//@ build: gcc -O0 -g -fno-builtin -w
//@ options: --bounds=no
#include <stdio.h>
#include <string.h>

int main(void) {
    char name[20];
    strcpy(name, "twenty letters long!");
    sprintf(name, "%20d", 1);
    volatile int index = 20;
    name[index] = 0;
}
