/* Sorting, and top-k as a sort that keeps only its first elements. */
#include "ops/rules.h"

enum { SORT_AXIS, SORT_DESCENDING, SORT_LENGTH };

typedef struct entry {
    uint64_t key;
    int64_t index;
} entry;

/* The index breaks ties, which makes the order stable. */
static bool precedes(const entry *a, const entry *b) {
    return a->key != b->key ? a->key < b->key : a->index < b->index;
}

/* Restores a heap whose root comes last in order. */
static void sift_down(entry *heap, int64_t count, int64_t at) {
    const entry moving = heap[at];
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && precedes(&heap[child], &heap[child + 1]);
        if (!precedes(&moving, &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Fills `kept` with the `length` entries of a lane that come first, in any order. */
static void select_first(const tg_view *x, int axis, const char *lane, bool descending, entry *kept,
                         int64_t length) {
    const int64_t step = x->strides[axis] * (int64_t)tg_dtype_size(x->dtype);
    tgi_chunk keys;
    for (int64_t first = 0; first < x->shape[axis]; first += TGI_CHUNK) {
        const int64_t count = tgi_min(TGI_CHUNK, x->shape[axis] - first);
        tgi_order_keys(&keys, lane + first * step, x->dtype, x->strides[axis], count, descending,
                       descending ? 0 : UINT64_MAX);
        for (int64_t i = 0; i < count; i++) {
            const entry next = {keys.bits[i], first + i};
            if (next.index < length) {
                kept[next.index] = next;
                continue;
            }
            for (int64_t at = length / 2; next.index == length && at > 0; at--)
                sift_down(kept, length, at - 1);
            if (next.key < kept[0].key) {
                kept[0] = next;
                sift_down(kept, length, 0);
            }
        }
    }
}

static void merge(const entry *left, const entry *middle, const entry *end, entry *to) {
    const entry *right = middle;
    while (left < middle && right < end) {
        const bool takes_right = precedes(right, left);
        *to++ = *(takes_right ? right : left);
        right += takes_right;
        left += !takes_right;
    }
    const entry *rest = left < middle ? left : right;
    memcpy(to, rest, (size_t)((middle - left) + (end - right)) * sizeof *to);
}

/* Returns whichever of the two buffers ends up sorted. */
static const entry *merge_sort(entry *entries, entry *spare, int64_t count) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t first = 0; first < count; first += 2 * run)
            merge(entries + first, entries + tgi_min(first + run, count),
                  entries + tgi_min(first + 2 * run, count), spare + first);
        entry *merged = spare;
        spare = entries;
        entries = merged;
    }
    return entries;
}

static size_t sort_scratch_size(const tg_kernel_call *call) {
    int64_t bytes = 0;
    return tgi_mul(call->attrs[SORT_LENGTH].dims.dims[0].value, 2 * sizeof(entry), &bytes)
               ? (size_t)bytes
               : SIZE_MAX;
}

static bool sort_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->inputs;
    const int axis = (int)call->attrs[SORT_AXIS].integer;
    const int64_t length = call->outputs->shape[axis];
    const int64_t stride = x->strides[axis]; /* of the outputs too */
    const int64_t size = (int64_t)tg_dtype_size(x->dtype);
    const int64_t lanes = length ? tgi_lane_count(x, axis) : 0;
    entry *entries = call->scratch;
    for (int64_t lane = 0; lane < lanes; lane++) {
        const char *from = tgi_lane(x, axis, lane);
        char *values = tgi_lane(&call->outputs[0], axis, lane);
        int64_t *indices = tgi_lane(&call->outputs[1], axis, lane);
        select_first(x, axis, from, call->attrs[SORT_DESCENDING].integer, entries, length);
        const entry *sorted = merge_sort(entries, entries + length, length);
        for (int64_t i = 0; i < length; i++) {
            indices[i * stride] = sorted[i].index;
            memcpy(values + i * stride * size, from + sorted[i].index * stride * size,
                   (size_t)size);
        }
    }
    return true;
}

static bool infer_sort(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const int64_t axis = inference->attrs[SORT_AXIS].integer;
    const tg_shape *length = &inference->attrs[SORT_LENGTH].dims;
    if (inference->output_count != 2)
        return tg_fail(err, TG_ERROR_ARGUMENT, "it has 2 outputs");
    if (!tgi_check_axis(axis, x->shape.rank, err))
        return false;
    if (length->rank != 1 || !tgi_guard_at_most(inference->trace, tg_dim_of(0), length->dims[0]) ||
        !tgi_guard_at_most(inference->trace, length->dims[0], x->shape.dims[axis]))
        return tgi_refuse(err, "the length must be from 0 to the size of the axis");
    for (int i = 0; i < 2; i++) {
        inference->outputs[i].dtype = i ? TG_I64 : x->dtype;
        inference->outputs[i].shape = x->shape;
        inference->outputs[i].shape.dims[axis] = length->dims[0];
    }
    return true;
}

static const tg_attr_spec sort_attrs[] = {
    [SORT_AXIS] = {"axis", TG_ATTR_INT},
    [SORT_DESCENDING] = {"descending", TG_ATTR_BOOL},
    [SORT_LENGTH] = {"length", TG_ATTR_DIMS},
};

static bool sort_gradient(const tg_backward *backward) {
    backward->gradients[0] =
        tg_scatter(tgi_zeros_like(backward->inputs[0]), backward->outputs[1],
                   backward->cotangents[0], (int)backward->attrs[SORT_AXIS].integer);
    return true;
}

const tg_op tgi_op_sort = {.name = "sort",
                           TGI_ATTRS(sort_attrs),
                           TGI_INPUTS(1, 1),
                           .infer = infer_sort,
                           .kernel = sort_kernel,
                           .scratch_size = sort_scratch_size,
                           .gradient = sort_gradient,
                           .batch = tgi_batch_along_axis};

static tg_ranked sort_first(tg_var x, int axis, bool descending, tg_dim length) {
    const tg_attr attrs[] = {
        [SORT_AXIS] = {.integer = axis},
        [SORT_DESCENDING] = {.integer = descending},
        [SORT_LENGTH] = {.dims = TG_SHAPE(length)},
    };
    tg_var outputs[] = {tgi_failed_var(x.trace), tgi_failed_var(x.trace)};
    tg_apply(x.trace, &tgi_op_sort, attrs, &x, 1, outputs, 2);
    return (tg_ranked){outputs[0], outputs[1]};
}

tg_ranked tg_sort(tg_var x, int axis, bool descending) {
    const tg_fact *fact = tgi_operand_axis("sort", x, &axis);
    return sort_first(x, axis, descending, fact ? fact->shape.dims[axis] : tg_dim_of(0));
}

tg_ranked tg_top_k(tg_var x, int64_t k, int axis) {
    const tg_fact *fact = tgi_operand_axis("top_k", x, &axis);
    if (fact && (k < 0 || !tgi_guard_at_most(x.trace, tg_dim_of(k), fact->shape.dims[axis])))
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, "top_k", "axis %d does not have %lld elements: %s",
                      axis, (long long)k, tgi_fact_name(fact).text);
    return sort_first(x, axis, true, tg_dim_of(k));
}
