/* The program's end of the line to warplab. What each call means is decided at the other: see cudart/link.py. */
#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RETURN, READ, WRITE, MAP, UNMAP, PROTECT, CALL, PRINT, LOCATE, KEEP };
enum { FRAMES = 64 };

struct message {
    char name[64]; /* empty in the answer to an order */
    uint64_t value, is_per_thread;
    void *frames[FRAMES];
    char arguments[256];
};

struct order {
    uint64_t verb;
    char *address;
    uint64_t first, second, third;
};

static int line = -1, memory = -1; /* a socket, and a file whose start holds the bytes in transit */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static volatile int depth;

static void transfer(void *data, size_t size, int sends) {
    for (char *at = data, *end = at + size; at < end;) {
        ssize_t done = sends ? send(line, at, end - at, MSG_NOSIGNAL) : recv(line, at, end - at, 0);
        if (done > 0) {
            at += done;
        } else if (done == 0 || errno != EINTR) {
            fflush(stdout);
            _exit(1); /* warplab has ended the run */
        }
    }
}

static char *staged(size_t size) {
    char *text = calloc(size + 1, 1);
    if (!text || pread(memory, text, size, 0) < 0) abort();
    return text;
}

/* Stages the name of the file that holds an instruction, and returns where that file is loaded. */
static uint64_t locate(void *instruction) {
    Dl_info found;
    struct link_map *file = NULL;
    const char *name = dladdr1(instruction, &found, (void **)&file, RTLD_DL_LINKMAP) ? file->l_name : "?";
    return pwrite(memory, name, strlen(name) + 1, 0) > 0 && file ? file->l_addr : 0;
}

/* The system moves the bytes, so a bad pointer is an error and no crash. */
static uint64_t follow(struct order order) {
    switch (order.verb) {
    case READ: return pwrite(memory, order.address, order.first, 0);
    case WRITE: return pread(memory, order.address, order.first, 0);
    case MAP:
        return (uintptr_t)mmap(order.address, order.first, PROT_READ | PROT_WRITE, MAP_SHARED, memory, order.second);
    case UNMAP: return munmap(order.address, order.first);
    case PROTECT: return mprotect(order.address, order.first, order.second);
    case CALL: ((void (*)(uint64_t, uint64_t, uint64_t))order.address)(order.first, order.second, order.third); break;
    case LOCATE: return locate(order.address);
    case KEEP: return (uintptr_t)staged(order.first);
    case PRINT: {
        char *text = staged(order.first);
        fwrite(text, 1, order.first, stdout);
        free(text);
    }
    }
    return 0;
}

int warplab_is_forwarding(void) { return depth; }

uintptr_t warplab_forward(const char *name, int is_per_thread, const void *arguments, size_t size) {
    if (line < 0) return name[0] == 'w' ? 0 : cudaErrorInitializationError; /* as in CUDA, after a fork */
    struct message message = {.value = pthread_self(), .is_per_thread = is_per_thread};
    struct order order;
    int saved = errno;
    strncpy(message.name, name, sizeof message.name - 1);
    memcpy(message.arguments, arguments, size);
    __atomic_add_fetch(&depth, 1, __ATOMIC_SEQ_CST);
    backtrace(message.frames, FRAMES);
    pthread_mutex_lock(&lock);
    for (;;) {
        transfer(&message, sizeof message, 1);
        transfer(&order, sizeof order, 0);
        if (order.verb == RETURN) break;
        message.name[0] = 0;
        message.value = follow(order);
    }
    pthread_mutex_unlock(&lock);
    __atomic_sub_fetch(&depth, 1, __ATOMIC_SEQ_CST);
    errno = saved;
    return order.first;
}

static void hang_up(void) {
    close(line);
    line = -1;
}

/* So that ./program works by itself, as in a Makefile. */
static void start_again_under_warplab(int count, char **arguments) {
    char *program = realpath("/proc/self/exe", NULL);
    const char *start[] = {warplab_python, "-P", "-m", "warplab", "run", program};
    char **command = calloc(count + sizeof start / sizeof *start, sizeof *command);
    memcpy(command, start, sizeof start);
    memcpy(command + sizeof start / sizeof *start, arguments + 1, (count - 1) * sizeof *command);
    execv(warplab_python, command);
    fprintf(stderr, "This program was built for the virtual GPU. Start it with: warplab run %s\n", arguments[0]);
    _exit(2);
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    const char *handles = getenv("WARPLAB_LINE");
    void *frame;
    if (!handles || sscanf(handles, "%d %d", &line, &memory) != 2) start_again_under_warplab(count, arguments);
    unsetenv("WARPLAB_LINE");
    fcntl(line, F_SETFD, FD_CLOEXEC);
    fcntl(memory, F_SETFD, FD_CLOEXEC);
    pthread_atfork(NULL, NULL, hang_up);
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a crash loses no line */
    backtrace(&frame, 1);             /* the first loads a library, which a signal's handler must not do */
    warplab_watch_signals();
}
