/* Blending along an axis. Where few elements follow it, blocks are transposed to make long rows. */
#include "cpu/kernels.h"
#include "ops/index.h"

enum { BYTE_BLOCKS = 64, FLOAT_BLOCKS = 32 };

typedef struct blending {
    tgi_blending first; /* of the blocks */
    const tgi_vector_kernels *vector;
    int64_t blocks, together;
} blending;

static void blend_in_place(void *context, int64_t begin, int64_t end) {
    const blending *all = context;
    tgi_blending job = all->first;
    for (int64_t block = begin / job.places; block * job.places < end; block++) {
        const int64_t before = block * job.places;
        job.x = all->first.x + block * job.size * job.inner * job.width;
        job.result = all->first.result + before * job.inner * job.width;
        all->vector->blend(&job, tgi_max(begin - before, 0), tgi_min(end - before, job.places));
    }
}

/* The scratch for `rows` of each block that go together, and for a short row's overrun. */
static size_t staged_bytes(const blending *all, int64_t rows) {
    const int64_t row_bytes = tgi_min(all->first.inner * all->first.width, TGI_BLEND_BYTES);
    return (size_t)tgi_round_up(rows * row_bytes * all->together + TGI_BLEND_BYTES, TGI_ALIGNMENT);
}

static void blend_transposed(void *context, int64_t begin, int64_t end, void *scratch) {
    const blending *all = context;
    tgi_blending job = all->first;
    const int64_t length = job.size * job.inner, made = job.places * job.inner;
    job.x = scratch;
    job.result = (char *)scratch + staged_bytes(all, job.size);
    for (int64_t block = begin * all->together; block < end * all->together;
         block += all->together) {
        const int64_t count = tgi_min(all->together, all->blocks - block);
        const tgi_tile x = {(char *)all->first.x + block * length * job.width, 1, length};
        const tgi_tile result = {all->first.result + block * made * job.width, made, 1};
        job.inner = all->first.inner * count;
        job.columns = tgi_max(job.inner, TGI_BLEND_BYTES / job.width);
        all->vector->copy(&(tgi_tile){scratch, count, 1}, &x, (size_t)job.width, length, count);
        all->vector->blend(&job, 0, job.places);
        all->vector->copy(&result, &(tgi_tile){job.result, 1, count}, (size_t)job.width, count,
                          made);
    }
}

static blending blending_of(const tgi_call *call) {
    const tg_view *x = call->operands[0], *indices = call->operands[1];
    const int axis = (int)call->attrs[0].integer;
    blending all = {{x->data, indices->data, call->operands[2]->data, call->results[0]->data,
                     (int64_t)tg_dtype_size(x->dtype), x->shape[axis], indices->shape[1],
                     indices->shape[0], 1},
                    tgi_cpu_of(call->device)->vector,
                    1};
    for (int other = 0; other < x->rank; other++)
        *(other < axis ? &all.blocks : &all.first.inner) *= other == axis ? 1 : x->shape[other];
    all.first.columns = all.first.inner;
    all.together = tgi_min(tgi_max(all.blocks, 1), x->dtype == TG_U8 ? BYTE_BLOCKS : FLOAT_BLOCKS);
    return all;
}

static size_t scratch_size(const tgi_call *call) {
    const blending all = blending_of(call);
    return tgi_cpu_scratch_size(call, tgi_ceil_div(all.blocks, all.together),
                                staged_bytes(&all, all.first.size) +
                                    staged_bytes(&all, all.first.places));
}

static bool run(const tgi_call *call, tg_error *err) {
    blending all = blending_of(call);
    const tgi_blending *job = &all.first;
    if (!tgi_check_indices(call->operands[1], job->size, err))
        return false;
    if (job->inner * job->width >= TGI_BLEND_BYTES)
        tgi_cpu_split(tgi_cpu_of(call->device), all.blocks * job->places, job->inner * job->taps,
                      blend_in_place, &all);
    else
        tgi_cpu_split_scratch(call, tgi_ceil_div(all.blocks, all.together),
                              all.together * job->inner * (job->size + job->places),
                              staged_bytes(&all, job->size) + staged_bytes(&all, job->places),
                              blend_transposed, &all);
    return true;
}

const tgi_kernel tgi_cpu_blend = {.name = "blend", .scratch_size = scratch_size, .run = run};
