/* Lookup nodes: rows of a table, read from its packed form if a projection has made one. */
#include "cpu/gemm/driver.h"
#include "cpu/gemm/packed.h"

enum {
    STRETCH = 4 * TGI_MAX_GROUP, /* of a packed row, that is made plain at once */
    TASK_ELEMENTS = 16 << 10,
};

typedef struct lookup {
    const tgi_call *call;
    tg_quant quant;
    int64_t n, k;
    int64_t count, task_rows;
} lookup;

/* Writes `count` values from their plain `parts`, in which scales and values are of `dtype`. */
static void decode(const lookup *job, const void *const *parts, tg_dtype dtype, int64_t offset,
                   int64_t count) {
    const tg_view *result = job->call->results[0];
    void *to = tgi_view_at(result, offset);
    if (job->quant.bits)
        tgi_quant_decode(job->quant, parts[0], parts[1], parts[2], dtype, to, count);
    else
        tgi_convert(to, result->dtype, 1, parts[0], dtype, 1, count);
}

static void read_packed_row(const lookup *job, const tgi_packed *packed, int64_t row,
                            int64_t offset) {
    uint32_t values[STRETCH];
    uint32_t scales[STRETCH / TGI_CHUNK];
    uint32_t biases[STRETCH / TGI_CHUNK];
    void *const parts[TGI_WEIGHT_PARTS] = {values, scales, biases};
    for (int64_t first = 0; first < job->k; first += STRETCH) {
        const int64_t count = tgi_min(STRETCH, job->k - first);
        for (int part = 0; part < tgi_weight_part_count(packed->format); part++)
            tgi_packed_read(packed, part, row, first, count, parts[part]);
        decode(job, (const void *const *)parts, packed->format.dtype, offset + first, count);
    }
}

static void read_plain_row(const lookup *job, int64_t row, int64_t offset) {
    const tg_view *const *views = job->call->operands + 1;
    const int count = job->quant.bits ? TGI_WEIGHT_PARTS : 1;
    const void *parts[TGI_WEIGHT_PARTS] = {0};
    for (int part = 0; part < count; part++)
        parts[part] = tgi_view_at(views[part], row * views[part]->strides[0]);
    decode(job, parts, views[count - 1]->dtype, offset, job->k);
}

static void lookup_task(void *context, int64_t task, int worker) {
    (void)worker;
    const lookup *job = context;
    const int64_t *indices = job->call->operands[0]->data;
    const tgi_packed *packed = job->call->step->prepared;
    for (int64_t i = task * job->task_rows; i < tgi_min(job->count, (task + 1) * job->task_rows);
         i++) {
        const int64_t row = indices[i] < 0 ? indices[i] + job->n : indices[i];
        if (packed)
            read_packed_row(job, packed, row, i * job->k);
        else
            read_plain_row(job, row, i * job->k);
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_view *result = call->results[0];
    lookup job = {.call = call,
                  .quant = tgi_weight_quant(call->attrs),
                  .n = call->operands[1]->shape[0],
                  .k = result->shape[result->rank - 1],
                  .count = tgi_view_count(call->operands[0])};
    const int64_t *indices = call->operands[0]->data;
    for (int64_t i = 0; i < job.count; i++)
        if (indices[i] < -job.n || indices[i] >= job.n)
            return tgi_fail_index(indices[i], job.n, err);
    job.task_rows = tgi_ceil_div(TASK_ELEMENTS, job.k);
    const int64_t tasks = tgi_ceil_div(job.count, job.task_rows);
    tgi_parallel(tasks > 1 ? call->device->threads : NULL, tasks, lookup_task, &job);
    return true;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    (void)preparation;
    (void)err;
    const tgi_value *const *parts = step->operands + 1;
    tgi_packed *packed =
        tgi_packed_find(tgi_weight_format_of(tgi_weight_quant(step->attrs), parts), parts);
    if (packed) {
        step->prepared = packed;
        step->packed_operands = tgi_packed_operands(packed, 1);
        step->kernel_name = "lookup packed";
    }
    return true;
}

static void release(tgi_step *step) {
    tgi_source_release(step->prepared);
}

const tgi_kernel tgi_lookup_kernel = {
    .name = "lookup",
    .operand_layout = TGI_DENSE,
    .result_layout = TGI_DENSE,
    .prepares_last = true,
    .prepare = prepare,
    .release = release,
    .run = run,
};
