// The sprintf, scanf and fgets families are judged by what they write, not by the room that they are promised.
//@ build: gcc -O0 -g -fno-builtin -w
//@ build: gcc -O2 -g -fno-builtin -w
//@ build: clang -O0 -g -fno-builtin -w
//@ build: clang -O2 -g -fno-builtin -w
//@ build: gcc -O1 -g -fno-builtin -w -static
//@ log: is 0 bytes after word (char[20]), declared at stdio.c:*
//@ log: is 0 bytes after number (short*), declared at stdio.c:*
#include <stdarg.h>
#include <stdio.h>

#define APART __attribute__((noinline)) static

short number __attribute__((aligned(8)));
static const char *volatile text = "twenty_letters_long!";
static volatile int sink;

APART void format(char *to, const char *how, ...) {
    va_list rest;
    va_start(rest, how);
    sink = vsprintf(to, how, rest); //~ InvalidWrite
    va_end(rest);
}

APART void parse(const char *how, ...) {
    va_list rest;
    va_start(rest, how);
    sink = vsscanf(text, how, rest); //~ InvalidWrite
    va_end(rest);
}

APART void prints(void) {
    char word[20];
    sink = sprintf(word, "%s", text + 1) + snprintf(word, 100, "%d", 1) + snprintf(word, 20, "%s%s", text, text);
    sink = sprintf(word, "%s", text);             //~ InvalidWrite
    sink = snprintf(word, 22, "%s%s", text, text); //~ InvalidWrite
    sink = sprintf(word, "%d%d%d%d%d%d%13d", 1, 2, 3, 4, 5, 6, 7);
    sink = sprintf(word, "%d%d%d%d%d%d%14d", 1, 2, 3, 4, 5, 6, 7); //~ InvalidWrite
    format(word, "%20d", 1);
    sink = 0;
}

APART void scans(FILE *input) {
    char word[20];
    sink = sscanf(text, "%19s", word) + sscanf("7", "%hd%s", &number, word) + sscanf("x", "%d", &number);
    sink = sscanf(text, "%[^ ]", word); //~ InvalidWrite
    sink = sscanf("7", "%d", &number);  //~ InvalidWrite
    parse("%s", word);
    sink = fscanf(input, "%*d %s ", word); //~ InvalidWrite
    sink = fgets(word, 100, input) != 0;
    sink = fgets(word, 21, input) != 0; //~ InvalidWrite
    sink = fread(word, 7, 3, input);    //~ InvalidWrite
    sink = fread(word, 1, 100, input) + (fgets(word, 100, input) != 0);
}

int main(void) {
    FILE *input = tmpfile();
    fprintf(input, "1 %s\nshort\n%s%s and a bit", text, text, text);
    rewind(input);
    prints();
    scans(input);
    fclose(input);
}
