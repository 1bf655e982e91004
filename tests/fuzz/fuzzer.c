/* libFuzzer's entry points, and the limits on memory and time. `--target=NAME` picks the target. */
#include "fuzz.h"

#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { LOADING_BYTES = 512 << 20, USING_BYTES = 8 << 20 };
/* In CPU time, so a busy machine makes no hang. */
enum { TICK_MICROSECONDS = 50000, TICKS_OF_A_HANG = 200 };

static const target *chosen;
static size_t live, cap;
static bool is_loading;
static _Atomic(tg_runner *) running;
static atomic_int ticks;

void report_fault(const char *what, const char *detail) {
    fprintf(stderr, "FAULT: %s: %s\n", what, detail);
    abort();
}

bool succeeded(tg_error *err) {
    const bool is_clear = !err->code;
    if (!is_clear && !*err->message)
        report_fault("an error", "it has no message");
    *err = (tg_error){0};
    return is_clear;
}

bool must_succeed(const char *what, tg_error *err) {
    if (err->code && err->code != TG_ERROR_MEMORY)
        report_fault(what, err->message);
    return succeeded(err);
}

static void *reallocate(void *context, void *block, size_t size) {
    (void)context;
    const size_t others = live - (block ? malloc_usable_size(block) : 0);
    if (size > cap - others) {
        if (is_loading)
            report_fault("loading", "it takes far more memory than the file");
        return NULL;
    }
    live = others + size;
    if (size)
        return realloc(block, size);
    free(block);
    return NULL;
}

const tg_allocator capped = {reallocate};

void finish_loading(void) {
    cap = live + USING_BYTES;
    is_loading = false;
}

void limit_runs(tg_runner *runner) {
    running = runner;
}

static void tick(int signal) {
    (void)signal;
    tg_runner_cancel(running);
    if (++ticks == TICKS_OF_A_HANG)
        report_fault("a hang", "the input takes over ten seconds");
}

static void set_timer(int microseconds) {
    const struct timeval period = {.tv_usec = microseconds};
    ticks = 0;
    setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
}

/* Waiting for the disk would take most of the time. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

int LLVMFuzzerInitialize(const int *count, char **const *arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t capacity, unsigned seed);

int LLVMFuzzerInitialize(const int *count, char **const *arguments) {
    static const char option[] = "--target=";
    for (int i = 1; i < *count; i++)
        for (const target *own = targets; own->name; own++)
            if (!strncmp((*arguments)[i], option, strlen(option)) &&
                !strcmp((*arguments)[i] + strlen(option), own->name))
                chosen = own;
    if (!chosen) {
        fprintf(stderr, "Give a target, such as --target=%s\n", targets->name);
        exit(2);
    }
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    live = 0;
    cap = LOADING_BYTES;
    is_loading = true;
    limit_runs(NULL);
    set_timer(TICK_MICROSECONDS);
    tg_arena *arena = tg_arena_new(&(tg_arena_options){capped}, NULL);
    chosen->run(arena, (bytes){data, size});
    tg_arena_free(arena);
    set_timer(0);
    if (live)
        report_fault("a leak", "blocks of the allocator are left");
    return 0;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t capacity, unsigned seed) {
    if (size > capacity)
        return 0;
    buffer input = {memcpy(out, data, size), size, capacity, seed, {other, other_size}};
    if (chosen->mutate && pick(&input, 16) && chosen->mutate(&input))
        return input.size;
    return LLVMFuzzerMutate(out, input.size, capacity);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint8_t *copy = memcpy(malloc(size + 1), data, size);
    size = LLVMFuzzerCustomCrossOver(copy, size, copy, size, data, capacity, seed);
    free(copy);
    return size;
}
