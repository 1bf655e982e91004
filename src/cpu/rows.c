/* Kernels that take one row at a time: norms, softmax, rotary embedding and cache appends. */
#include "cpu/kernels.h"

/* The work on an element, and the elements that starting a row is worth, as `tgi_cpu_split` counts
 * it. */
enum { NORM_COST = 2, SOFTMAX_COST = 4, ROW_COST = 32 };

static int64_t row_length(const tg_view *view) {
    return view->shape[view->rank - 1];
}

static void *row_of(const tg_view *view, int64_t row) {
    return (char *)view->data +
           tgi_view_offset(view, view->rank - 1, row) * tgi_size_of(view->dtype);
}

typedef struct rescaling {
    const tgi_call *call;
    tgi_row_kernel *kernel;
    tgi_norm norm;
} rescaling;

/* The operand is cast into the result, where the work then goes on in place. */
static void rescale_rows(void *context, int64_t begin, int64_t end) {
    const rescaling *job = context;
    const tgi_cpu *cpu = tgi_cpu_of(job->call->device);
    const tg_view *x = job->call->operands[0], *result = job->call->results[0];
    const int axis = x->rank > 1 ? x->rank - 2 : 0;
    const int64_t count = row_length(x), height = x->rank > 1 ? x->shape[axis] : 1;
    const int64_t from_apart = x->strides[axis] * tgi_size_of(x->dtype);
    const int64_t to_apart = result->strides[axis] * tgi_size_of(result->dtype);
    while (begin < end) {
        const char *from = row_of(x, begin);
        char *to = row_of(result, begin);
        const int64_t together = tgi_min(end - begin, begin ? height - begin % height : height);
        for (int64_t i = 0; i < together; i++) {
            const void *row = from + i * from_apart;
            if (x->dtype != result->dtype)
                tgi_cpu_convert(cpu, to + i * to_apart, result->dtype, row, x->dtype, count);
            job->kernel(to + i * to_apart, x->dtype != result->dtype ? to + i * to_apart : row,
                        count, &job->norm);
        }
        begin += together;
    }
}

/* For each of a norm's parameters, should it have to be gathered. */
static size_t rescale_scratch_size(const tgi_call *call) {
    const size_t row =
        (size_t)(row_length(call->results[0]) * tgi_size_of(call->results[0]->dtype));
    return (size_t)(call->step->operand_count - 1) * (row + TGI_ALIGNMENT);
}

static bool run_rescale(const tgi_call *call, tg_error *err) {
    (void)err;
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    const tg_view *result = call->results[0];
    const int64_t length = row_length(result), size = tgi_size_of(result->dtype);
    const tgi_row_kernels *rows =
        result->dtype == TG_F32 ? cpu->vector->rows : cpu->vector->rows_of_doubles;
    rescaling job = {call, call->step->op == &tgi_op_softmax ? rows->softmax : rows->log_softmax};
    for (int i = 0; i < call->step->operand_count - 1; i++) {
        const tg_view *given = call->operands[1 + i];
        const int64_t step = given->strides[0];
        void *data =
            step == 1 ? given->data : (char *)call->scratch + i * (length * size + TGI_ALIGNMENT);
        if (step != 1)
            cpu->vector->copy(&(tgi_tile){data, 0, 1}, &(tgi_tile){given->data, 0, step},
                              (size_t)size, 1, step ? length : TGI_ALIGNMENT / size);
        *(i ? &job.norm.bias : &job.norm.weight) = data;
        job.norm.masks[i] = -(step != 0);
        job.norm.epsilon = call->attrs[0].real;
        job.kernel = rows->normalize;
    }
    tgi_cpu_split(cpu, tgi_view_count(result) / length,
                  (length + ROW_COST) * (job.norm.weight ? NORM_COST : SOFTMAX_COST), rescale_rows,
                  &job);
    return true;
}

static bool take_name(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    (void)preparation, (void)err;
    step->kernel_name = step->op->name;
    return true;
}

const tgi_kernel *tgi_rows_choose(const tgi_cpu *cpu, const tg_op *op, tg_dtype dtype) {
    static const tgi_kernel kernel = {.name = "rows",
                                      .operand_layout = TGI_ROWS,
                                      .strided_operands = 1U << 1 | 1U << 2,
                                      .casts_first = true,
                                      .result_layout = TGI_ROWS,
                                      .prepare = take_name,
                                      .scratch_size = rescale_scratch_size,
                                      .run = run_rescale};
    const bool rescales = op == &tgi_op_rms_norm || op == &tgi_op_layer_norm ||
                          op == &tgi_op_softmax || op == &tgi_op_log_softmax;
    return rescales && (dtype == TG_F32 || cpu->vector->rows_of_doubles) ? &kernel : NULL;
}

/* Takes all heads of a token together: they share its angles, and mostly lie side by side. */
static void rope_tokens(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const tgi_vector_kernels *vector = tgi_cpu_of(call->device)->vector;
    const tg_view *x = call->operands[0], *result = call->results[0];
    const int64_t pairs = row_length(call->operands[1]), unturned = row_length(x) - 2 * pairs;
    for (int64_t index = begin; index < end; index++) {
        const int64_t batch = index / x->shape[2], token = index % x->shape[2];
        const float *cosines = row_of(call->operands[1], index);
        const float *sines = row_of(call->operands[2], index);
        for (int64_t head = 0; head < x->shape[1]; head++) {
            const float *from = (const float *)x->data + tgi_head_offset(x, batch, head, token);
            float *to = (float *)result->data + tgi_head_offset(result, batch, head, token);
            vector->rope(to, from, cosines, sines, pairs, call->attrs[0].integer);
            if (unturned)
                memcpy(to + 2 * pairs, from + 2 * pairs, (size_t)unturned * sizeof *to);
        }
    }
}

static bool run_rope(const tgi_call *call, tg_error *err) {
    const int64_t *shape = call->results[0]->shape;
    (void)err;
    tgi_cpu_split(tgi_cpu_of(call->device), shape[0] * shape[2], shape[1] * shape[3] * NORM_COST,
                  rope_tokens, (void *)call);
    return true;
}

/* How many tokens from `first` on go to consecutive slots. */
static int64_t run_length(const tg_view *positions, int64_t batch, int64_t first) {
    const int64_t slot = tgi_position_at(positions, batch, first);
    int64_t length = 1;
    while (first + length < positions->shape[1] &&
           tgi_position_at(positions, batch, first + length) == slot + length)
        length++;
    return length;
}

static tgi_tile tokens_from(const tg_view *view, int64_t batch, int64_t head, int64_t token) {
    return (tgi_tile){tgi_view_at(view, tgi_head_offset(view, batch, head, token)),
                      view->strides[2], view->strides[3]};
}

/* One thread writes all of a head, so that the last of equal positions wins. */
static void append_heads(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const tg_view *cache = call->results[0], *entries = call->operands[1];
    for (int64_t index = begin; index < end; index++) {
        const int64_t batch = index / cache->shape[1], head = index % cache->shape[1];
        for (int64_t token = 0, count = 0; token < entries->shape[2]; token += count) {
            const int64_t slot = tgi_position_at(call->operands[2], batch, token);
            const tgi_tile to = tokens_from(cache, batch, head, slot);
            const tgi_tile from = tokens_from(entries, batch, head, token);
            count = run_length(call->operands[2], batch, token);
            tgi_cpu_cast(tgi_cpu_of(call->device), &to, cache->dtype, &from, entries->dtype, count,
                         cache->shape[3]);
        }
    }
}

static bool run_cache_append(const tgi_call *call, tg_error *err) {
    const int64_t *shape = call->operands[1]->shape;
    const int64_t capacity = call->results[0]->shape[2];
    for (int64_t batch = 0; batch < shape[0]; batch++) {
        for (int64_t token = 0; token < shape[2]; token++) {
            const int64_t position = tgi_position_at(call->operands[2], batch, token);
            if (position < 0 || position >= capacity)
                return tgi_fail_position(position, capacity, err);
        }
    }
    tgi_cpu_split(tgi_cpu_of(call->device), shape[0] * shape[1], shape[2] * shape[3], append_heads,
                  (void *)call);
    return true;
}

const tgi_kernel tgi_cpu_rope = {
    .name = "rope", .operand_layout = TGI_ROWS, .result_layout = TGI_ROWS, .run = run_rope};
const tgi_kernel tgi_cpu_cache_append = {.name = "cache_append",
                                         .operand_layout = TGI_STRIDED,
                                         .result_layout = TGI_STRIDED,
                                         .cast_operands = 1U << 1,
                                         .in_place = true,
                                         .run = run_cache_append};
