/* Greedy suppression of boxes that overlap better ones. */
#include "ops/vision.h"

enum { GROUP = 8 };

/* Boxes that were kept, side by side so that compilers vectorize. An unused one is all zeros. */
typedef struct group {
    float corners[4][GROUP];
    float areas[GROUP];
} group;

static inline float shared_side(const group *kept, int i, const float *box, int axis) {
    const float low = kept->corners[axis][i] > box[axis] ? kept->corners[axis][i] : box[axis];
    const float high =
        kept->corners[2 + axis][i] < box[2 + axis] ? kept->corners[2 + axis][i] : box[2 + axis];
    return (high > low ? high : low) - low;
}

static bool overlaps(const group *kept, const float *box, float area, float most) {
    int found = 0;
    for (int i = 0; i < GROUP; i++) {
        const float shared = shared_side(kept, i, box, 0) * shared_side(kept, i, box, 1);
        found |= -(shared / (kept->areas[i] + area - shared) > most);
    }
    return found;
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
            const float *box = (const float *)call->inputs->data + (lane * size + i) * 4;
            const float area = (box[2] - box[0]) * (box[3] - box[1]);
            int64_t at = 0;
            while (at * GROUP < kept && !overlaps(&groups[at], box, area, overlap))
                at++;
            if (at * GROUP < kept)
                continue;
            group *last = &groups[kept / GROUP];
            if (kept % GROUP == 0)
                *last = (group){0};
            for (int corner = 0; corner < 4; corner++)
                last->corners[corner][kept % GROUP] = box[corner];
            last->areas[kept++ % GROUP] = area;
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
