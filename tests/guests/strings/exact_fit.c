// String functions give the library's results and stay silent, at every length and alignment, on
// strings that end their block and on strings followed by undefined bytes.
//@ build: gcc -O1 -g -fno-builtin
//@ build: gcc -O1 -g -fno-builtin -static
//@ build: musl-gcc -O1 -g -fno-builtin
//@ options: --debug-dir=/nonexistent
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

static unsigned long sum;

static void add(long value) { sum = sum * 31 + value; }
static void add_order(int order) { add((order > 0) - (order < 0)); }
#define ADD_PLACE(found, start) do { const void *at = found; add(at ? (char *)at - (char *)(start) : -1); } while (0)

static void narrow(size_t length, size_t offset, size_t spare) {
    char *block = malloc(offset + length + 1 + spare), *text = block + offset, *copy = malloc(2 * length + 1 + spare);
    for (size_t at = 0; at < length; at++) text[at] = 'a' + at % 23;
    text[length] = 0;
    add(strlen(text)), add(strnlen(text, 1000)), add(strspn(text, "abcdefg")), add(strcspn(text, "wz"));
    ADD_PLACE(strchr(text, 'k'), text);
    ADD_PLACE(strrchr(text, 'b'), text);
    ADD_PLACE(strchrnul(text, 'z'), text);
    ADD_PLACE(strpbrk(text, "zq"), text);
    ADD_PLACE(strstr(text, "wab"), text);
    ADD_PLACE(strcasestr(text, "WAB"), text);
    ADD_PLACE(memmem(text, length, "wab", 3), text);
    ADD_PLACE(memchr(text, 0, 1000), text);
    ADD_PLACE(memrchr(text, 'a', length), text);
    ADD_PLACE(stpcpy(copy, text), copy);
    add_order(strcmp(copy, text)), add_order(strncmp(copy, text, 1000)), add_order(strcasecmp(text, "ABD"));
    add_order(strcmp(strcat(copy, text), text)), add_order(memcmp(copy, text, length + 1)), add_order(strcoll(copy, text));
    add(strlen(strncat(strncpy(copy, text, length + 1), text, 1000)));
    ADD_PLACE(memccpy(copy, text, 0, 1000), copy);
    add(snprintf(copy, length + 1, "%s", text));
    ADD_PLACE(strtok(copy, "abc"), copy);
    free(strdup(text)), free(strndup(text, 1000)), free(copy), free(block);
}

static void wide(size_t length, size_t spare) {
    wchar_t *text = malloc((length + 1 + spare) * sizeof *text);
    wmemset(text, L'\x3a9', length)[length] = 0;
    wchar_t *copy = wcsdup(text);
    add(wcslen(text)), add(wcsnlen(text, 1000)), add_order(wcscmp(text, wcscpy(copy, text)));
    add_order(wcsncmp(text, L"z", 5)), add_order(wmemcmp(text, copy, length));
    ADD_PLACE(wcschr(text, L'z'), text);
    ADD_PLACE(wcsrchr(text, L'\x3a9'), text);
    ADD_PLACE(wmemchr(text, 0, 1000), text);
    free(copy), free(text);
}

int main(void) {
    for (size_t length = 0; length < 140; length++)
        for (size_t spare = 0; spare <= 70; spare += 70) narrow(length, length % 9, spare), wide(length, spare);
    printf("%lx\n", sum);
}
