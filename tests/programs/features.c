// Prints the features that cpuid advertises, and the size of the state that xsave handles.
#include <cpuid.h>
#include <stdio.h>

#define SHOW(feature) fputs(__builtin_cpu_supports(feature) ? feature " " : "", stdout)

int main(void) {
    SHOW("x86-64"), SHOW("x86-64-v2"), SHOW("x86-64-v3"), SHOW("x86-64-v4");
    SHOW("avx512vbmi"), SHOW("avx512vbmi2"), SHOW("avx512vnni"), SHOW("avx512ifma"), SHOW("avx512bitalg");
    SHOW("avx512vpopcntdq"), SHOW("avx512bf16"), SHOW("avxvnni"), SHOW("gfni"), SHOW("vaes"), SHOW("vpclmulqdq");
    SHOW("sha"), SHOW("sse4a");
    unsigned components, size, most, high;
    __cpuid_count(0xd, 0, components, size, most, high);
    printf("%#x %u\n", components, size);
}
