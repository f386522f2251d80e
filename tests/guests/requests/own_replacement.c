// A function named by I_REPLACE_SONAME_FNNAME_ZU runs in place of the one that it names.
//@ stdout: replaced 3
#include <stdio.h>

void compare_words(int count) { printf("original %d\n", count); }
void _vgr00000ZU_NONE_compare_words(int count) { printf("replaced %d\n", count); }

int main(void) { compare_words(3); }
