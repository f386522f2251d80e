// Each argument does something whose outcome differs from run to run, or is out of a recording's reach.
#include "linux.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <xmmintrin.h>

static volatile unsigned counter;

static void *race(void *unused) {
    for (int round = 0; round < 300000; round++) counter = counter * 31 + round;
    return unused;
}

static void *fill(void *block) {
    for (int round = 0; round < 40; round++) counter = counter * 31 + (memset(block, round, 1 << 20) == block) + (uintptr_t)block;
    return NULL;
}

// As containers do.
static void forbid_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps})) abort();
}

// Has so many mapped files, shared mappings and live children at once.
static void crowd(int count) {
    char *views[count], *cells[count];
    int gate[2], sum = 0;
    pipe(gate);
    for (int index = 0; index < count; index++) {
        int file = memfd_create("part", 0);
        write(file, &index, 1);
        views[index] = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0), cells[index] = pages(1, MAP_SHARED);
        close(file);
    }
    for (int index = 0; index < count; index++)
        if (!fork()) close(gate[1]), read(gate[0], &sum, 1), *cells[index] = *views[index], _exit(0);
    close(gate[1]);
    while (wait(NULL) > 0) {}
    for (int index = 0; index < count; index++) sum += *cells[index];
    SHOW(sum);
}

int main(int count, char **arguments) {
    const char *task = arguments[1];
    if (!strcmp(task, "world")) {
        unsigned random;
        getrandom(&random, sizeof random, 0);
        sleep(86400);
        poll(NULL, 0, 3600 * 1000);
        pthread_t first = start(race, NULL), second = start(race, NULL);
        join(first), join(second);
        printf("day %ld, process %d\nrandom %u\nrace %u\n", time(NULL) / 86400, getpid(), random, counter);
    } else if (!strcmp(task, "compute")) {
        for (int round = atoi(arguments[2]); round; round--) race(NULL);
    } else if (!strcmp(task, "die")) {
        dprintf(1, "last words\n");
        kill(getpid(), SIGKILL);
    } else if (!strcmp(task, "files")) {
        char line[32] = "";
        fgets(line, sizeof line, fopen("input", "r"));
        dprintf(creat("output", 0600), "%s", line);
        SHOW(unlink("input"));
        printf("%s", line);
    } else if (!strcmp(task, "rewrite")) {
        int file = open("input", O_RDWR);
        char *text = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
        usleep(20000);
        read(open("gate", O_RDONLY), &file, 1);
        write(1, text, 4);
    } else if (!strcmp(task, "fill")) {
        pthread_t first = start(fill, malloc(1 << 20)), second = start(fill, malloc(1 << 20));
        join(first), join(second);
        SHOW(counter);
        USE(*(int *)malloc(4)); // after the fills
    } else if (!strcmp(task, "estimate")) {
        return 100000 * _mm_cvtss_f32(_mm_rcp_ss(_mm_set_ss(count)));
    } else if (!strcmp(task, "sparse")) {
        int file = memfd_create("sparse", 0);
        ftruncate(file, 1L << 36), pwrite(file, "\1", 1, 1L << 35);
        char *shared = mremap(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0), 4096, 1L << 36, MREMAP_MAYMOVE);
        if (!fork()) _exit(shared[1L << 34] = 2);
        wait(NULL);
        SHOW(shared[1L << 34] + ((char *)mmap(NULL, 1L << 36, PROT_READ, MAP_PRIVATE, file, 0))[1L << 35]);
    } else if (!strcmp(task, "crowd")) {
        crowd(atoi(arguments[2]));
    } else if (!strcmp(task, "confine")) {
        forbid_calls();
        execv(arguments[2], arguments + 2);
    } else if (!strcmp(task, "spawn")) {
        SHOW(system(count > 2 ? "./varying unsupported" : "./varying send"));
    } else if (!strcmp(task, "unsupported")) {
        __asm__(".byte 0x0f, 0x0e"); // 3DNow!'s femms
    } else if (!strcmp(task, "device")) {
        mmap(NULL, 4096, PROT_READ, MAP_SHARED, count > 2 ? open(arguments[2], O_RDONLY) : socket(AF_INET, SOCK_STREAM, 0), 0);
    } else if (!strcmp(task, "limit")) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, RLIM_INFINITY});
        SHOW(write(creat("output", 0600), "long", 4));
    } else if (!strcmp(task, "send")) {
        char *message = malloc(8);
        message[0] = 'a';
        write(open("/dev/null", O_WRONLY), message, 2); // send
    }
}
