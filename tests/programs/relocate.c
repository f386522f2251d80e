// `relocate ADDRESS PROGRAM ARGS...` starts a dynamic, position-independent program at ADDRESS, where
// Linux might have put it. It is itself static, so that the program's C library is the only one.
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static Elf64_Ehdr *map_file(const char *path, char *address) {
    int file = open(path, O_RDONLY);
    size_t size = lseek(file, 0, SEEK_END);
    char *contents = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    Elf64_Ehdr *header = (void *)contents;
    Elf64_Phdr *first = (void *)(contents + header->e_phoff), *end = first + header->e_phnum;
    size_t span = 0;
    for (Elf64_Phdr *segment = first; segment < end; segment++)
        if (segment->p_type == PT_LOAD) span = segment->p_vaddr + segment->p_memsz;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
    address = mmap(address, span, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    if (address == MAP_FAILED) abort();
    for (Elf64_Phdr *segment = first; segment < end; segment++)
        if (segment->p_type == PT_LOAD)
            pread(file, address + segment->p_vaddr, segment->p_filesz, segment->p_offset);
    munmap(contents, size);
    close(file);
    return (void *)address;
}

int main(int count, char **words, char **environment) {
    // "under:N" is N bytes under this stack.
    char *address = words[1][0] == 'u' ? (char *)((long)words - atol(words[1] + 6) & -4096)
                                       : (char *)strtoul(words[1], NULL, 0);
    Elf64_Ehdr *program = map_file(words[2], address);
    Elf64_Ehdr *loader = map_file("/lib64/ld-linux-x86-64.so.2", NULL);
    while (*environment) environment++;
    for (Elf64_auxv_t *entry = (void *)(environment + 1); entry->a_type != AT_NULL; entry++) {
        uint64_t *value = &entry->a_un.a_val;
        if (entry->a_type == AT_BASE) *value = (long)loader;
        if (entry->a_type == AT_PHNUM) *value = program->e_phnum;
        if (entry->a_type == AT_PHDR) *value = (long)program + program->e_phoff;
        if (entry->a_type == AT_ENTRY) *value = (long)program + program->e_entry;
    }
    // Dropping two words keeps the stack aligned.
    words[1] = (char *)(long)(count - 2);
    __asm__ volatile("mov %0, %%rsp; jmp *%1" ::"S"(words + 1), "D"((long)loader + loader->e_entry), "d"(0) : "memory");
}
