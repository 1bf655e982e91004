/* Greedy suppression of boxes that overlap better ones. */
#include "ops/vision.h"

enum { GROUP = 4 };

typedef float reals __attribute__((vector_size(GROUP * sizeof(float))));
typedef int32_t truths __attribute__((vector_size(sizeof(reals))));

/* Boxes side by side.  */
typedef struct group {
    reals corners[4], areas;
} group;

static inline reals either(truths which, reals a, reals b) {
    return (reals)((which & (truths)a) | (~which & (truths)b));
}

/* Whether `box`, which all of its group hold, overlaps one of the first `count`. */
static bool overlaps(const group *kept, int64_t count, const group *box, float most) {
    for (; count > 0; count -= GROUP, kept++) {
        reals shared = {1, 1, 1, 1};
        _Pragma("GCC unroll 2") for (int axis = 0; axis < 2; axis++) {
            const reals *a = kept->corners + axis, *b = box->corners + axis;
            const reals side = either(a[2] < b[2], a[2], b[2]) - either(a[0] > b[0], a[0], b[0]);
            shared *= (reals)((side > 0) & (truths)side);
        }
        const truths found = shared / (kept->areas + box->areas - shared) > most;
        uint64_t halves[2];
        memcpy(halves, &found, sizeof halves);
        if (halves[0] | halves[1])
            return true;
    }
    return false;
}

static size_t scratch_size(const tg_kernel_call *call) {
    return (size_t)(call->inputs->shape[1] / GROUP + 1) * sizeof(group);
}

static bool suppress_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const int64_t size = call->inputs->shape[1], most = *(const int64_t *)call->inputs[2].data;
    const float overlap = *(const float *)call->inputs[3].data;
    bool *keeps = memset(call->outputs->data, 0, tgi_view_bytes(call->outputs));
    group *groups = call->scratch;
    for (int64_t lane = 0; lane < call->inputs->shape[0]; lane++) {
        const int64_t count = tgi_min(((const int64_t *)call->inputs[1].data)[lane], size);
        for (int64_t i = 0, kept = 0; i < count && kept < most; i++) {
            const float *corners = (const float *)call->inputs->data + (lane * size + i) * 4;
            group box, *last = &groups[kept / GROUP];
            for (int corner = 0; corner < 4; corner++)
                box.corners[corner] = (reals){0} + corners[corner];
            box.areas = (box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]);
            if (overlaps(groups, kept, &box, overlap))
                continue;
            /* It fills the rest of its group too, where it is harmless. */
            const truths is_new = (truths){0, 1, 2, 3} >= (int32_t)(kept++ % GROUP);
            for (int corner = 0; corner < 4; corner++)
                last->corners[corner] = either(is_new, box.corners[corner], last->corners[corner]);
            last->areas = either(is_new, box.areas, last->areas);
            keeps[lane * size + i] = true;
        }
    }
    return true;
}

static bool infer_suppress(const tg_inference *inference, tg_error *err) {
    static const struct {
        tg_dtype dtype;
        int rank;
    } wanted[] = {{TG_F32, 3}, {TG_I64, 1}, {TG_I64, 0}, {TG_F32, 0}};
    tg_shape shape = inference->inputs[0]->shape;
    shape.dims[2] = tg_dim_of(4);
    for (size_t i = 0; i < TGI_COUNT(wanted); i++)
        if (!tgi_guard_fact(inference->trace, inference->inputs[i], wanted[i].dtype,
                            tg_shape_of(wanted[i].rank, shape.dims)))
            return tgi_refuse(err, "needs boxes, their counts and two limits");
    tgi_shape_remove(&shape, 2);
    return tgi_infer_result(inference, TG_BOOL, &shape);
}

const tg_op tgi_op_suppress = {.name = "suppress",
                               TGI_INPUTS(4, 4),
                               .infer = infer_suppress,
                               .kernel = suppress_kernel,
                               .scratch_size = scratch_size};
