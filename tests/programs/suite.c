/* A library with several bugs. Each argument calls on one, as a test would. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct header {
    char kind;
    int length;
};

struct message {
    struct header header;
    long sequence;
    char tag[4];
};

static volatile int sink;

static void *xmalloc(size_t size) { return malloc(size); }

static struct message *message_new(void) {
    struct message *message = xmalloc(sizeof *message);
    message->header.kind = 'm';
    message->sequence = 1;
    return message;
}

static void test_length(void) {
    struct message *message = message_new();
    if (message->header.length > 4) // <script>alert("&")</script>
        sink = 1;
    free(message);
}

static void test_tag(void) {
    struct message *message = message_new();
    sink = "ab"[message->tag[1] & 1];
    free(message);
}

static void test_counter(void) {
    int *counter = xmalloc(sizeof *counter);
    if (*counter)
        sink = 2;
    free(counter);
}

static void test_locals(void) {
    int first;
    int second;
    if (first)
        sink = 3;
    if (second)
        sink = 4;
}

static void test_overrun(int is_worse) {
    char *block = malloc(8);
    for (int i = 0; i < 3; i++)
        block[8] = 0; // overrun
    if (is_worse)
        block[9] = 1;
    free(block);
}

static void test_leak(void) {
    char *volatile copy = strdup("lost");
    copy = NULL;
}

int main(int count, char **words) {
    for (char **word = words + 1; *word; word++) {
        if (!strcmp(*word, "length"))
            test_length();
        if (!strcmp(*word, "tag"))
            test_tag();
        if (!strcmp(*word, "counter"))
            test_counter();
        if (!strcmp(*word, "locals"))
            test_locals();
        if (!strcmp(*word, "overrun") || !strcmp(*word, "worse"))
            test_overrun(**word == 'w');
        if (!strcmp(*word, "leak"))
            test_leak();
        if (!strcmp(*word, "kill"))
            raise(SIGKILL);
        if (!strcmp(*word, "abort"))
            abort();
        if (!strcmp(*word, "fork") && fork() > 0)
            return wait(NULL), 0;
        if (!strcmp(*word, "spawn")) {
            if (vfork() == 0)
                _exit(execl(words[0], words[0], "overrun", NULL));
            wait(NULL);
        }
        if (!strcmp(*word, "deadlock")) {
            static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
            alarm(1);
            for (;;)
                pthread_mutex_lock(&lock);
        }
        // Either way, the outputs can no longer be opened.
        if (!strcmp(*word, "drop") && setuid(65534) != 0)
            chmod(".", 0);
    }
}
