// Replaced functions and system calls that run past the end of a variable, each after a call that just fits.
//@ build: gcc -O0 -g -fno-builtin -w
//@ build: gcc -O2 -g -fno-builtin -w
//@ build: clang -O0 -g -fno-builtin -w
//@ build: clang -O2 -g -fno-builtin -w
//@ log: is 0 bytes after name (char[20]), declared at library_calls.c:*
//@ log: is 0 bytes after table (int[5]), declared at library_calls.c:*
//@ log: is 0 bytes after own (char[20]), declared at library_calls.c:*
//@ log: is 0 bytes after kept (char[20]), declared at library_calls.c:*
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static

int table[5], spare[5];
_Thread_local char own[20], others[20];
static volatile size_t twenty = 20, sink;
static const char *volatile text = "twenty letters long!";

APART void clear(void *start, size_t length) {
    memset(start, 0, length); //~ InvalidWrite
    sink = 0;
}

APART void copies(void) {
    char name[20];
    strcpy(name, text + 1);
    strcpy(name, text); //~ InvalidWrite
    strncpy(name, "short", twenty);
    strncpy(name, "short", twenty + 1); //~ InvalidWrite
    strcat(name, text + 6);
    strcat(name, "!"); //~ InvalidWrite
    clear(name, twenty);
    clear(name, twenty + 1);
    sink = 0;
}

APART void searches(void) {
    char name[20];
    memcpy(name, text, twenty);
    sink = strnlen(name, twenty) + (memchr(name, '!', 100) != 0);
    sink = strnlen(name, twenty + 1);      //~ InvalidRead
    sink = memcmp(name, text, twenty + 1); //~ InvalidRead
    memcpy(spare, name + 1, twenty);       //~ InvalidRead
    if (((char *)spare)[19]) sink = 1;
}

// Reading back an overrun is the same bug, but only the first time.
APART void echoes(void) {
    char name[20];
    strcpy(name, text); //~ InvalidWrite
    sink = strlen(name);
    sink = strlen(name); //~ InvalidRead
}

APART void statics(void) {
    static char kept[20];
    memset(table, 0, twenty);
    memset(table + 1, 0, twenty); //~ InvalidWrite
    memset(own, 0, twenty);
    memset(own, 0, twenty + 1);      //~ InvalidWrite
    memmove(kept, text, twenty + 1); //~ InvalidWrite
    sink = others[0];
}

APART void system_calls(int zeros) {
    char name[20];
    sink = read(zeros, name, twenty);
    sink = read(zeros, name, twenty + 1);   //~ SyscallParam
    sink = write(zeros, table, twenty + 1); //~ SyscallParam
}

int main(void) {
    copies();
    searches();
    echoes();
    statics();
    system_calls(open("/dev/zero", O_RDWR));
}
