/* Taking floats along an axis, which is how images are resized and sampled. */
#include "cpu/kernels.h"
#include "ops/index.h"

/* x is [blocks, size, inner], and the result [blocks, count, inner]. */
typedef struct taking {
    const float *x;
    const int64_t *indices;
    float *result;
    int64_t size, count, inner;
} taking;

static void take_rows(void *context, int64_t begin, int64_t end) {
    const taking job = *(const taking *)context;
    float *to = job.result + begin * job.inner;
    for (int64_t block = begin / job.count; block * job.count < end; block++) {
        const float *from = job.x + block * job.size * job.inner;
        const int64_t last = tgi_min(job.count, end - block * job.count);
        int64_t i = tgi_max(0, begin - block * job.count);
        for (; job.inner == 1 && i < last; i++)
            *to++ = from[tgi_from_start(job.indices[i], job.size)];
        for (; i < last; i++, to += job.inner)
            memcpy(to, from + tgi_from_start(job.indices[i], job.size) * job.inner,
                   (size_t)job.inner * sizeof *to);
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_view *x = call->operands[0], *indices = call->operands[1];
    const int axis = (int)call->attrs[0].integer;
    taking job = {x->data,        indices->data,           call->results[0]->data,
                  x->shape[axis], tgi_view_count(indices), 1};
    for (int64_t i = 0; i < job.count; i++)
        if (job.indices[i] < -job.size || job.indices[i] >= job.size)
            return tgi_fail_index(job.indices[i], job.size, err);
    const int64_t total = tgi_view_count(call->results[0]);
    if (!total)
        return true;
    for (int later = axis + 1; later < x->rank; later++)
        job.inner *= x->shape[later];
    tgi_cpu_split(tgi_cpu_of(call->device), total / job.inner, job.inner + 1, take_rows, &job);
    return true;
}

const tgi_kernel tgi_cpu_take = {.name = "take", .run = run};
