/* Shares attention out among threads: by queries, and by keys too if the queries are few. */
#include "cpu/kernels.h"

enum {
    TASKS_PER_THREAD = 8,
    SHARED_WORK = 1 << 17, /* the fewest multiplications that are worth other threads */
    KEY_ROWS = 4,          /* reading a key costs about as much as using it for this many queries */
    MAX_SPLIT_QUERIES = 512,
    MAX_PARTIAL_FLOATS = 1 << 22,
};

typedef struct attention_job {
    tgi_attention attention;
    const tgi_vector_kernels *vector;
    int64_t rows; /* of one key head */
    int64_t block_rows, blocks;
    int64_t chunks; /* 1 unless the keys are split */
    float *scratch, *partials;
} attention_job;

/* All that is prepared is whether the precision allows rounding. */
static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    (void)err;
    step->prepared = preparation->precision == TG_PRECISION_EXACT ? NULL : step;
    return true;
}

static bool can_pair(const tg_view *entries) {
    const int64_t size = entries->shape[3];
    return entries->dtype != TG_F32 && size && size % TGI_PAIRED_SIZES == 0 &&
           size <= TGI_MAX_PAIRED_SIZE;
}

tgi_attention tgi_attention_of(const tgi_call *call) {
    const tg_view *const *next = call->operands;
    tgi_attention attention = {
        .queries = next[0],
        .keys = next[1],
        .values = next[2],
        .result = call->results[0],
        .scale = (float)call->attrs[TGI_ATTENTION_SCALE].real,
        .may_round = call->step->prepared && can_pair(next[1]) && can_pair(next[2]),
        .group = next[0]->shape[1] / tgi_max(next[1]->shape[1], 1),
        .padded_size = tgi_round_up(next[0]->shape[3], TGI_ATTENTION_PAD),
        .padded_value_size = tgi_round_up(next[2]->shape[3], TGI_ATTENTION_PAD),
    };
    next += 3;
    attention.positions = call->attrs[TGI_ATTENTION_HAS_POSITIONS].integer ? *next++ : NULL;
    attention.mask = call->attrs[TGI_ATTENTION_HAS_MASK].integer ? *next++ : NULL;
    attention.bias = call->attrs[TGI_ATTENTION_HAS_BIAS].integer ? *next : NULL;
    return attention;
}

static int64_t query_count(const tgi_attention *attention) {
    const int64_t *shape = attention->queries->shape;
    return shape[0] * shape[1] * shape[2];
}

/* The room for partial results when the keys are split. */
static int64_t partial_room(const tgi_attention *attention, int threads) {
    const int64_t chunks = tgi_ceil_div(attention->keys->shape[2], TGI_ATTENTION_CHUNK);
    const int64_t queries = tgi_min(query_count(attention), MAX_SPLIT_QUERIES);
    int64_t floats = 0;
    if (threads > 1 && !tgi_mul(queries * tgi_partial_floats(attention), chunks, &floats))
        return MAX_PARTIAL_FLOATS;
    return tgi_min(floats, MAX_PARTIAL_FLOATS);
}

static size_t scratch_size(const tgi_call *call) {
    const tgi_attention attention = tgi_attention_of(call);
    const int threads = tgi_threads_count(call->device->threads);
    const int64_t each = tgi_attention_layout_of(&attention).end;
    return (size_t)(threads * each + partial_room(&attention, threads)) * sizeof(float);
}

static int64_t longest_reach(const tgi_attention *attention) {
    int64_t keys = 0;
    for (int64_t batch = 0; batch < attention->queries->shape[0]; batch++)
        for (int64_t token = 0; token < attention->queries->shape[2]; token++)
            keys = tgi_max(keys, tgi_keys_in_reach(attention, batch, token));
    return keys;
}

static tgi_attention_part part_of(const attention_job *job, int64_t index, int64_t chunk) {
    const int64_t key_heads = job->attention.keys->shape[1], head = index / job->blocks;
    /* Late queries see the most keys, and the longest tasks are best started first. */
    const int64_t first_row = (job->blocks - 1 - index % job->blocks) * job->block_rows;
    tgi_attention_part part = {.batch = head / key_heads,
                               .key_head = head % key_heads,
                               .first_row = first_row,
                               .rows = tgi_min(job->block_rows, job->rows - first_row),
                               .chunk = chunk};
    if (job->chunks > 1) {
        const int64_t before = (head * job->rows + first_row) * job->chunks + chunk * part.rows;
        part.partials = job->partials + before * tgi_partial_floats(&job->attention);
    }
    return part;
}

static void attend(void *context, int64_t task, int worker) {
    const attention_job *job = context;
    tgi_attention_part part = part_of(job, task / job->chunks, task % job->chunks);
    part.scratch = job->scratch + worker * tgi_attention_layout_of(&job->attention).end;
    job->vector->attend(&job->attention, &part);
}

static void merge(void *context, int64_t begin, int64_t end) {
    const attention_job *job = context;
    for (int64_t index = begin; index < end; index++) {
        const tgi_attention_part part = part_of(job, index, 0);
        job->vector->attend_merge(&job->attention, &part, job->chunks);
    }
}

/* Cuts the work into several tasks for each thread, if it can be. */
static void cut(attention_job *job, int64_t heads, int64_t keys, int threads) {
    const tgi_attention *attention = &job->attention;
    const int64_t wanted = threads > 1 ? (int64_t)threads * TASKS_PER_THREAD : 1;
    const int64_t chunks = tgi_ceil_div(keys, TGI_ATTENTION_CHUNK);
    job->block_rows = TGI_ATTENTION_ROWS;
    job->chunks = 1;
    if (heads * tgi_ceil_div(job->rows, job->block_rows) < wanted && chunks > 1 &&
        query_count(attention) * tgi_partial_floats(attention) <=
            partial_room(attention, threads) / chunks)
        job->chunks = chunks;
    while (heads * tgi_ceil_div(job->rows, job->block_rows) * job->chunks < wanted &&
           job->block_rows > 4 * (int64_t)TGI_ATTENTION_TILE)
        job->block_rows /= 2;
    job->blocks = tgi_ceil_div(job->rows, job->block_rows);
}

static bool run_attention(const tgi_call *call, tg_error *err) {
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    (void)err;
    attention_job job = {.attention = tgi_attention_of(call), .vector = cpu->vector};
    const tgi_attention *attention = &job.attention;
    const int64_t heads = attention->keys->shape[0] * attention->keys->shape[1];
    const int64_t keys = longest_reach(attention);
    job.rows = attention->group * attention->queries->shape[2];

    const double work = (double)(heads * (job.rows + KEY_ROWS)) * (double)keys *
                        (double)(attention->padded_size + attention->padded_value_size);
    tgi_threads *pool = work < SHARED_WORK ? NULL : call->device->threads;
    const int threads = tgi_threads_count(pool);
    job.scratch = call->scratch;
    job.partials = job.scratch + threads * tgi_attention_layout_of(attention).end;
    cut(&job, heads, keys, threads);

    tgi_parallel(pool, heads * job.blocks * job.chunks, attend, &job);
    if (job.chunks > 1)
        tgi_cpu_split(cpu, heads * job.blocks,
                      tgi_min(job.rows, job.block_rows) * job.chunks *
                          tgi_partial_floats(attention),
                      merge, &job);
    return true;
}

const tgi_kernel tgi_cpu_attention = {
    .name = "attention",
    .operand_layout = TGI_ROWS,
    .strided_operands = 7U << 3, /* positions, mask and bias */
    .result_layout = TGI_ROWS,
    .prepare = prepare,
    .scratch_size = scratch_size,
    .run = run_attention,
};
