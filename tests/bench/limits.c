/* Measures what the machine can do at most: arithmetic in registers, and reading memory. */
#include "base/threads.h"
#include "peaks.h"
#include "timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { TASKS_PER_THREAD = 8, HUGE_PAGE = 2 << 20 };

/* Far more than any cache that a few cores can use. */
static const size_t MEMORY_BYTES = (size_t)512 << 20;

typedef struct machine {
    tgi_threads *threads;
    int tasks;
    const tier_peaks *tier;
    char *memory;
    size_t task_bytes;
} machine;

typedef struct arithmetic {
    const machine *on;
    const peak *loop;
} arithmetic;

static void compute_task(void *context, int64_t task, int worker) {
    (void)task, (void)worker;
    ((const arithmetic *)context)->loop->run();
}

static void compute(void *context, tg_error *err) {
    (void)err;
    const arithmetic *job = context;
    tgi_parallel(job->on->threads, job->on->tasks, compute_task, context);
}

static void read_task(void *context, int64_t task, int worker) {
    (void)worker;
    const machine *self = context;
    self->tier->read(self->memory + task * self->task_bytes, self->task_bytes);
}

static void read_memory(void *context, tg_error *err) {
    (void)err;
    const machine *self = context;
    tgi_parallel(self->threads, self->tasks, read_task, context);
}

static void measure(const timing *how, machine *self, tg_error *err) {
    arithmetic f32 = {self, &self->tier->f32}, bf16 = {self, &self->tier->bf16},
               int8 = {self, &self->tier->int8};
    const double billions = self->tasks * 1e-9;
    const work works[] = {
        {"f32", compute, &f32, billions * f32.loop->operations},
        {"bf16", compute, &bf16, billions * bf16.loop->operations},
        {"int8", compute, &int8, billions * int8.loop->operations},
        {"bandwidth", read_memory, self, billions * (double)self->task_bytes},
    };
    time_works(how, works, sizeof works / sizeof *works, err);
}

static void run(const timing *how, const tg_device_options *options, tg_error *err) {
    tg_device *device = tg_device_new(options, err);
    if (!device)
        return;
    const tier_peaks tier = peaks_for(tg_device_description(device));
    if (!how->turns)
        printf("%s\n", tg_device_description(device));
    tg_device_free(device);

    const tg_allocator allocator = {0};
    const int threads = options->threads ? options->threads : tgi_usable_cores();
    machine self = {tgi_threads_new(&allocator, threads, err), threads * TASKS_PER_THREAD, &tier};
    self.task_bytes = MEMORY_BYTES / self.tasks / READ_GRAIN * READ_GRAIN;
    self.memory = aligned_alloc(HUGE_PAGE, MEMORY_BYTES);
    if (self.memory) {
        madvise(self.memory, MEMORY_BYTES, MADV_HUGEPAGE);
        memset(self.memory, 1, MEMORY_BYTES);
        measure(how, &self, err);
    } else {
        tg_fail(err, TG_ERROR_MEMORY, "out of memory");
    }
    free(self.memory);
    tgi_threads_free(self.threads);
}

int main(int argc, char **argv) {
    tg_device_options device = {0};
    timing how = {.repetitions = 3};
    const option options[] = {CPU_OPTIONS(device), TIMING_OPTIONS(how), {0}};
    const command program = {"bench_limits", "[OPTION]...",
                             "Prints billions of operations, and of bytes read, per second.",
                             options};
    if (parse_command_line(&program, argc, argv))
        usage_error(&program, "it takes only options");
    tg_error err = {0};
    run(&how, &device, &err);
    return exit_status(&program, &err);
}
