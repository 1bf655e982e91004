/* Cross-entropy, and the gradients of it and of the norms. */
#include "ops/backward.h"
#include "cpu/kernels.h"
#include "ops/cross_entropy.h"

/* The work on an element, as `tgi_cpu_split` counts it. */
enum { NORM_COST = 4, LOSS_COST = 4 };
/* A norm's parameters sum their gradients over this many rows first, whatever the threads. */
enum { NORM_CHUNK = 32 };

static const tgi_vector_kernels *vector_of(const tgi_call *call) {
    return tgi_cpu_of(call->device)->vector;
}

static int64_t row_length(const tgi_call *call) {
    return call->operands[0]->shape[call->operands[0]->rank - 1];
}

/* The results' rows are not empty. */
static int64_t norm_chunks(const tgi_call *call) {
    return tgi_ceil_div(tgi_view_count(call->operands[0]) / row_length(call), NORM_CHUNK);
}

/* The floats that one chunk leaves for one parameter. */
static int64_t partial_length(const tgi_call *call) {
    return call->step->result_count > 1 ? tgi_round_up(row_length(call), TGI_ATTENTION_PAD) : 0;
}

static size_t norm_scratch_size(const tgi_call *call) {
    return (size_t)(2 * norm_chunks(call) * partial_length(call)) * sizeof(float);
}

static void norm_chunk(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const int64_t length = row_length(call), partial = partial_length(call);
    const int64_t last = tgi_min(end * NORM_CHUNK, tgi_view_count(call->operands[0]) / length);
    float *partials = call->scratch;
    memset(partials + 2 * begin * partial, 0,
           (size_t)(2 * (end - begin) * partial) * sizeof(float));
    tgi_norm_row row = {.weight = call->operands[1]->data,
                        .count = length,
                        .epsilon = (float)call->attrs[TGI_NORM_EPSILON].real,
                        .is_centred = call->attrs[TGI_NORM_IS_CENTRED].integer};
    for (int64_t index = begin * NORM_CHUNK; index < last; index++) {
        row.x = (const float *)call->operands[0]->data + index * length;
        row.cotangent = (const float *)call->operands[2]->data + index * length;
        row.of_x = (float *)call->results[0]->data + index * length;
        if (partial) {
            row.of_weight = partials + index / NORM_CHUNK * 2 * partial;
            row.of_bias = row.of_weight + partial;
        }
        vector_of(call)->backward->norm(&row);
    }
}

static bool run_norm(const tgi_call *call, tg_error *err) {
    (void)err;
    const int64_t chunks = norm_chunks(call), partial = partial_length(call);
    tgi_cpu_split(tgi_cpu_of(call->device), chunks, row_length(call) * NORM_CHUNK * NORM_COST,
                  norm_chunk, (void *)call);
    for (int i = 1; i < call->step->result_count; i++) {
        if (chunks)
            vector_of(call)->reduce_columns(TGI_REDUCE_SUM, call->results[i]->data,
                                            (float *)call->scratch + (i - 1) * partial, 2 * partial,
                                            chunks, row_length(call));
        else
            memset(call->results[i]->data, 0, tgi_view_bytes(call->results[i]));
    }
    return true;
}

const tgi_kernel tgi_cpu_norm_backward = {
    .name = "norm_backward", .scratch_size = norm_scratch_size, .run = run_norm};

static float loss_of(const tgi_call *call, const float *logits, int64_t label) {
    if (label == TG_IGNORED_LABEL)
        return 0;
    const tgi_log_total total = vector_of(call)->rows->log_total(logits, row_length(call));
    return (float)(total.peak - logits[label] + total.rest);
}

static void cross_entropy_rows(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const int64_t classes = row_length(call);
    float *results = call->results[0]->data;
    for (int64_t row = begin; row < end; row++) {
        const float *logits = (const float *)call->operands[0]->data + row * classes;
        const int64_t label = ((const int64_t *)call->operands[1]->data)[row];
        if (call->step->op == &tgi_op_cross_entropy) {
            results[row] = loss_of(call, logits, label);
        } else if (label == TG_IGNORED_LABEL) {
            memset(results + row * classes, 0, (size_t)classes * sizeof(float));
        } else {
            const tg_view *cotangents = call->operands[2];
            const int64_t place = tgi_view_offset(cotangents, cotangents->rank, row);
            float *slopes = results + row * classes;
            vector_of(call)->rows->softmax(slopes, logits, classes, NULL);
            slopes[label] -= 1;
            vector_of(call)->backward->scale(slopes, slopes, ((float *)cotangents->data)[place],
                                             NULL, classes);
        }
    }
}

static bool run_cross_entropy(const tgi_call *call, tg_error *err) {
    const int64_t *labels = call->operands[1]->data;
    const int64_t rows = tgi_view_count(call->operands[1]), classes = row_length(call);
    for (int64_t row = 0; row < rows; row++)
        if (labels[row] != TG_IGNORED_LABEL && (labels[row] < 0 || labels[row] >= classes))
            return tgi_fail_index(labels[row], classes, err);
    tgi_cpu_split(tgi_cpu_of(call->device), rows, classes * LOSS_COST, cross_entropy_rows,
                  (void *)call);
    return true;
}

const tgi_kernel tgi_cpu_cross_entropy = {
    .name = "cross_entropy", .strided_operands = 1U << 2, .run = run_cross_entropy};
