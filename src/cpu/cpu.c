#include "cpu/kernels.h"

#include "base/cores.h"
#include "cpu/convolution/convolution.h"
#include "ops/cross_entropy.h"
#include "ops/vision.h"

#include <stdio.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* The least work, in copied elements, that pays for a task of its own. */
enum { TASK_COST = 16384, TASKS_PER_THREAD = 8 };

static const char tier_names[TGI_TIER_COUNT][9] = {"portable", "neon", "avx2", "avx512"};

/* NULL for the tiers of other architectures. */
static const tgi_vector_kernels *const vector_kernels[TGI_TIER_COUNT] = {
    [TGI_TIER_PORTABLE] = &tgi_vector_portable,
#if defined(__x86_64__)
    [TGI_TIER_AVX2] = &tgi_vector_avx2,
    [TGI_TIER_AVX512] = &tgi_vector_avx512,
#elif defined(__aarch64__)
    [TGI_TIER_NEON] = &tgi_vector_neon,
#endif
};

#if defined(__x86_64__)
static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static tgi_tier best_tier(tgi_cpu *cpu) {
    enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe6 };
    unsigned a = 0, b = 0, c = 0, d = 0, saved_by_system = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return TGI_TIER_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved_by_system), "=d"(d) : "c"(0));
    if (!has_all(saved_by_system, SAVES_AVX) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2))
        return TGI_TIER_PORTABLE;
    if (!has_all(saved_by_system, SAVES_AVX512) || !has_all(c, bit_AVX512VNNI) ||
        !has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | (unsigned)bit_AVX512VL))
        return TGI_TIER_AVX2;
    cpu->has_bf16 = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has_all(a, bit_AVX512BF16);
    return TGI_TIER_AVX512;
}
#elif defined(__aarch64__)
static tgi_tier best_tier(tgi_cpu *cpu) {
    cpu->has_dot_product = tgi_cores_have_dot_product();
    return TGI_TIER_NEON;
}
#else
static tgi_tier best_tier(tgi_cpu *cpu) {
    (void)cpu;
    return TGI_TIER_PORTABLE;
}
#endif

static bool find_tier(const char *name, tgi_tier *tier, tg_error *err) {
    for (*tier = TGI_TIER_PORTABLE; *tier < TGI_TIER_COUNT; ++*tier)
        if (!strcmp(name, tier_names[*tier]))
            return true;
    return tg_fail(err, TG_ERROR_ARGUMENT,
                   "max_tier is \"%s\", expected \"portable\", \"neon\", \"avx2\" or \"avx512\"",
                   name);
}

static tg_device *open_cpu(const tg_device_options *options, int index, tg_error *err) {
    tgi_tier cap = TGI_TIER_COUNT - 1;
    if (index) {
        tg_fail(err, TG_ERROR_DEVICE, "there is no device \"cpu:%d\"", index);
        return NULL;
    }
    if (options->max_tier && !find_tier(options->max_tier, &cap, err))
        return NULL;
    const int threads = options->threads ? options->threads : tgi_usable_cores();
    tgi_cpu *cpu = tgi_alloc(&options->allocator, 1, sizeof *cpu, err);
    if (!cpu)
        return NULL;
    cpu->device.threads = tgi_threads_new(&options->allocator, threads, err);
    if (!cpu->device.threads) {
        tgi_free(&options->allocator, cpu);
        return NULL;
    }
    const tgi_tier best = best_tier(cpu);
    for (tgi_tier tier = TGI_TIER_PORTABLE; tier < TGI_TIER_COUNT; tier++)
        if (tier <= best && tier <= cap && vector_kernels[tier])
            cpu->tier = tier;
    cpu->has_bf16 &= cpu->tier == TGI_TIER_AVX512;
    cpu->vector = vector_kernels[cpu->tier];
    cpu->gemm = tgi_gemm_kernels_for(cpu);
    snprintf(cpu->device.description, sizeof cpu->device.description, "cpu (%s, %d thread%s)",
             tier_names[cpu->tier], threads, threads == 1 ? "" : "s");
    return &cpu->device;
}

static void close_cpu(tg_device *device) {
    tgi_threads_free(device->threads);
}

static const tgi_kernel *choose(const tg_device *device, const tg_op *op, const tg_attr *attrs,
                                const tg_fact *const *inputs, int input_count) {
    static const struct {
        const tg_op *op;
        const tgi_kernel *kernel;
    } for_f32[] = {
        {&tgi_op_rope, &tgi_cpu_rope},
        {&tgi_op_attention, &tgi_cpu_attention},
        {&tgi_op_attention_backward, &tgi_cpu_attention_backward},
        {&tgi_op_norm_backward, &tgi_cpu_norm_backward},
        {&tgi_op_cross_entropy, &tgi_cpu_cross_entropy},
        {&tgi_op_cross_entropy_gradient, &tgi_cpu_cross_entropy},
    };
    const bool adds = op == &tgi_op_scatter_add || op == &tgi_op_take_transposed;
    if (adds ? tg_dtype_size(inputs[0]->dtype) >= 4
             : op == &tgi_op_take || op == &tgi_op_gather || op == &tgi_op_scatter)
        return &tgi_cpu_picks;
    if (op == &tgi_op_dynamic_slice || op == &tgi_op_dynamic_update)
        return &tgi_cpu_window;
    if (op == &tgi_op_iota)
        return &tgi_cpu_iota;
    if (op == &tgi_op_blend)
        return inputs[0]->dtype == TG_F64 ? NULL : &tgi_cpu_blend;
    if (op == &tgi_op_sort)
        return &tgi_cpu_sort;

    const tg_dtype dtype = input_count ? inputs[0]->dtype : TG_NO_DTYPE;
    const tgi_kernel *kernel = tgi_reduce_choose(tgi_cpu_of(device), op, dtype);
    if (kernel || (kernel = tgi_rows_choose(tgi_cpu_of(device), op, dtype)))
        return kernel;
    if (op == &tgi_op_random_bits)
        return &tgi_cpu_random_bits;
    if (op == &tgi_op_cache_append)
        return &tgi_cpu_cache_append;
    if ((op == &tgi_op_attention || op == &tgi_op_attention_backward) && inputs[1]->dtype == TG_F64)
        return NULL;
    for (size_t i = 0; i < TGI_COUNT(for_f32); i++)
        if (op == for_f32[i].op)
            return inputs[0]->dtype == TG_F32 ? for_f32[i].kernel : NULL;
    const tgi_kernel *window = tgi_window_choose(op, attrs, inputs);
    return window ? window : tgi_gemm_choose(op, attrs, inputs);
}

static bool merge_steps(struct tgi_schedule *schedule, const struct tgi_target *target,
                        tg_error *err) {
    return tgi_merge_epilogues(schedule, target, err) &&
           tgi_cpu_merge_updates(schedule, target, err);
}

const tgi_backend tgi_cpu_backend = {.name = "cpu",
                                     .open = open_cpu,
                                     .close = close_cpu,
                                     .choose = choose,
                                     .merge_steps = merge_steps,
                                     .map = &tgi_cpu_map};

typedef struct ranges {
    tgi_range_task *task;
    void *context;
    int64_t count, length;
} ranges;

static void run_range(void *context, int64_t index, int worker) {
    const ranges *all = context;
    (void)worker;
    all->task(all->context, index * all->length, tgi_min((index + 1) * all->length, all->count));
}

static int64_t task_count(const tgi_cpu *cpu, int64_t count, int64_t cost) {
    const int threads = tgi_threads_count(cpu->device.threads);
    int64_t total = 0;
    if (!tgi_mul(count, cost, &total))
        total = INT64_MAX;
    const int64_t tasks = tgi_min(total / TASK_COST, (int64_t)threads * TASKS_PER_THREAD);
    if (threads == 1 || tasks < 2)
        return 1;
    return tgi_min(count, tasks < threads ? tasks : tasks - tasks % threads);
}

void tgi_cpu_split(const tgi_cpu *cpu, int64_t count, int64_t cost, tgi_range_task *task,
                   void *context) {
    const int64_t tasks = task_count(cpu, count, cost);
    if (tasks == 1) {
        task(context, 0, count);
        return;
    }
    ranges all = {task, context, count, tgi_ceil_div(count, tasks)};
    tgi_parallel(cpu->device.threads, tgi_ceil_div(count, all.length), run_range, &all);
}

typedef struct scratch_ranges {
    tgi_scratch_task *task;
    void *context;
    int64_t count, length;
    char *scratch;
    size_t bytes;
    bool has_fewer_tasks; /* than threads, so that each task has a part of the scratch */
} scratch_ranges;

static void run_scratch_range(void *context, int64_t index, int worker) {
    const scratch_ranges *all = context;
    all->task(all->context, index * all->length, tgi_min((index + 1) * all->length, all->count),
              all->scratch + (size_t)(all->has_fewer_tasks ? index : worker) * all->bytes);
}

void tgi_cpu_split_scratch(const tgi_call *call, int64_t count, int64_t cost, size_t bytes,
                           tgi_scratch_task *task, void *context) {
    const int64_t tasks = task_count(tgi_cpu_of(call->device), count, cost);
    scratch_ranges all = {task,
                          context,
                          count,
                          tgi_ceil_div(count, tasks),
                          call->scratch,
                          bytes,
                          tasks < tgi_threads_count(call->device->threads)};
    tgi_parallel(call->device->threads, tgi_ceil_div(count, all.length), run_scratch_range, &all);
}

size_t tgi_cpu_scratch_size(const tgi_call *call, int64_t count, size_t bytes) {
    const size_t parts = (size_t)tgi_min(count, tgi_threads_count(call->device->threads));
    return __builtin_mul_overflow(parts, bytes, &bytes) ? SIZE_MAX : bytes;
}
