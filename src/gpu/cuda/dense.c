/* The f32 products of training, by kernels/cuda_dense.cu: projections, and sums over rows. */
#include "gpu/cuda/merge.h"
#include "gpu/cuda/tiling.h"
#include "gpu/shared.h"
#include "graph/dim.h"

extern const char tgi_source_cuda_dense[];

_Static_assert(sizeof(tgi_sums_args) <= 4096, "a kernel can take it");

enum {
    /* From this many weights on, cuBLASLt fills the card and launches count for little. */
    LARGE_WEIGHT = 1 << 20,
    NARROW_RESULT = 256,
    /* Sums that wait keep their operands in memory. */
    MAX_WAITING_PRODUCTS = 8,
    SHORTEST_CHUNK = 128,
    SUM_CHUNKS = 8, /* of a plain sum, whose blocks fill in behind the products */
    MAX_PARTS = 1 << 22,
};

/* Projections. */

typedef struct projector {
    int count;                 /* of projections */
    const tgi_formula *sequel; /* or NULL; it makes one more result from the only projection's */
    tgi_tiling tilings[TGI_MAX_PROJECTIONS];
} projector;

static const tgi_value *weight_of(const tgi_step *step, int projection) {
    return step->operands[step->projections[projection].products[0].operand];
}

static bool prepare_projections(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    static const tgi_tiling narrow = {1, 2, 64, 3, 1}, wide = {2, 4, 32, 3, 1};
    projector *own = step->prepared;
    for (int i = 0; !err->code && i < own->count; i++) {
        const tgi_value *weight = weight_of(step, i);
        own->tilings[i] = tgi_may_exceed(weight->shape.dims[0], NARROW_RESULT) ? wide : narrow;
        own->tilings[i].transposes_b = !tgi_dim_is(weight->strides[1], 1);
        char text[3 * TGI_GPU_TEXT_SIZE];
        tgi_writer writer = tgi_writer_on(text, sizeof text);
        tgi_gpu_define_formula(&writer, tgi_gpu_of(preparation->device),
                               &step->projections[i].formula, 1, err);
        if (own->sequel)
            tgi_gpu_write_formula(&writer, "sequel", own->sequel);
        tgi_write(&writer, "#define HAS_SEQUEL %d\n", own->sequel != NULL);
        tgi_tiling_compile(preparation, &own->tilings[i], text, tgi_source_cuda_dense,
                           "project_dense", err);
    }
    return !err->code;
}

static bool run_projections(const tgi_call *call, tg_error *err) {
    const projector *own = call->step->prepared;
    const tg_view *x = call->operands[0];
    for (int i = 0; !err->code && i < own->count; i++) {
        const tgi_projection *projection = &call->step->projections[i];
        const tg_view *weight = call->operands[projection->products[0].operand];
        tgi_dense_args args = {.result = tgi_address_of(call->results[i]->data),
                               .sequel = own->sequel ? tgi_address_of(call->results[1]->data) : 0,
                               .a = tgi_address_of(x->data),
                               .b = tgi_address_of(weight->data),
                               .m = x->shape[0],
                               .n = weight->shape[0],
                               .k = x->shape[1],
                               .a_stride = x->strides[0],
                               .b_stride = weight->strides[own->tilings[i].transposes_b]};
        for (int j = 0; j < projection->formula.input_count - 1; j++) {
            const tg_view *extra = call->operands[projection->first_extra + j];
            args.extras[j] =
                (tgi_extra_args){tgi_address_of(extra->data), extra->strides[0], extra->strides[1]};
        }
        tgi_tiling_launch(call, &own->tilings[i],
                          tgi_tiling_count(&own->tilings[i], args.m, args.n), &args, err);
    }
    return !err->code;
}

static const tgi_kernel projections_kernel = {
    .name = "cuda dense project", .prepare = prepare_projections, .run = run_projections};

static bool is_large(const tgi_value *matrix) {
    return tgi_may_exceed(tg_shape_count(matrix->shape), LARGE_WEIGHT - 1);
}

static bool is_trained(const tgi_schedule *schedule, const tgi_value *weight) {
    const tgi_buffer *buffer = &schedule->buffers.items[weight->buffer];
    return buffer->kind == TGI_BUFFER_STATE && schedule->states.items[buffer->port].is_written;
}

static bool suits_projections(const tgi_merger *self, const tgi_step *step) {
    const tg_precision precision = self->target->precision;
    if (step->kind != TGI_STEP_PROJECT || precision == TG_PRECISION_EXACT)
        return false;
    const bool has_other = tgi_cuda_runs_project(self->target->device, precision, step);
    for (int i = 0; i < step->result_count; i++) {
        const tgi_value *weight = weight_of(step, i);
        if (step->projections[i].product_count != 1 ||
            step->projections[i].products[0].quant.bits || weight->dtype != TG_F32 ||
            weight->constant ||
            (has_other && (is_large(weight) || !is_trained(self->schedule, weight))) ||
            !(tgi_dim_is(weight->strides[0], 1) || tgi_dim_is(weight->strides[1], 1)))
            return false;
    }
    return true;
}

/* Such as an activation whose gradient needs its operand, which is therefore a result too. */
static void adopt_sequel(tgi_merger *self, tgi_step *map) {
    if (map->kind != TGI_STEP_MAP || map->operand_count != 1 || !map->formula->term_count)
        return;
    const tgi_value *x = map->operands[0], *y = map->results[0];
    tgi_step *project = self->uses[x->buffer].writer;
    if (self->uses[x->buffer].writes != 1 || project->kernel != &projections_kernel ||
        project < self->schedule->steps.items + self->first || project->result_count != 1 ||
        y->dtype != TG_F32 || !tgi_dim_is(x->offset, 0) || !tgi_value_has_layout(x, TGI_DENSE) ||
        !tg_dim_equal(tg_shape_count(x->shape), tg_shape_count(project->results[0]->shape)))
        return;
    const tgi_value *both[] = {project->results[0], y};
    const tgi_value **results =
        tgi_pool_copy(&self->schedule->pool, both, 1, sizeof both, self->emitter.err);
    if (!results)
        return;
    ((projector *)project->prepared)->sequel = map->formula;
    project->results = results;
    project->result_count = 2;
    project->ops = tgi_join_ops(self, project->ops, map->ops);
    map->kernel = NULL;
}

void tgi_adopt_dense_projections(tgi_merger *self) {
    for (size_t at = 0; !self->emitter.err->code && at < self->schedule->first_commit; at++) {
        tgi_step *step = &self->schedule->steps.items[at];
        projector *own =
            suits_projections(self, step) ? tgi_emit_alloc(&self->emitter, 1, sizeof *own) : NULL;
        if (!own) {
            adopt_sequel(self, step);
            continue;
        }
        own->count = step->result_count;
        step->kernel = &projections_kernel;
        step->kernel_name = projections_kernel.name;
        step->prepared = own;
    }
}

/* Sums over rows. */

typedef struct summer {
    tgi_tiling tiling;
    bool is_product[TGI_MAX_SUMS]; /* by result; it then has two operands, and else one */
} summer;

static bool prepare_sums(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    summer *own = step->prepared;
    own->tiling = (tgi_tiling){2, 4, 32, 3, 1};
    own->tiling.transposes_a = own->tiling.transposes_b = true;
    tgi_tiling_compile(preparation, &own->tiling, "", tgi_source_cuda_dense, "sum_rows", err);
    return !err->code;
}

static size_t sums_scratch_size(const tgi_call *call) {
    (void)call;
    return MAX_PARTS * sizeof(float);
}

/* The products come first, since their blocks take longest. Gives their tiles times their terms. */
static int64_t describe_sums(const tgi_call *call, tgi_sum_args *sums) {
    const summer *own = call->step->prepared;
    int64_t work = 0;
    for (int wants_products = 1; wants_products >= 0; wants_products--) {
        const tg_view *const *next = call->operands;
        for (int i = 0; i < call->step->result_count; i++) {
            const tg_view *a = own->is_product[i] ? *next++ : NULL, *b = *next++;
            if (own->is_product[i] != wants_products)
                continue;
            *sums = (tgi_sum_args){.result = tgi_address_of(call->results[i]->data),
                                   .a = a ? tgi_address_of(a->data) : 0,
                                   .b = tgi_address_of(b->data),
                                   .k = b->shape[0],
                                   .a_stride = a ? a->strides[1] : 0,
                                   .b_stride = b->strides[0],
                                   .m = a ? (int32_t)a->shape[0] : 1,
                                   .n = (int32_t)b->shape[1]};
            sums->tiles = (int32_t)tgi_tiling_count(&own->tiling, sums->m, sums->n);
            work += wants_products ? sums->tiles * sums->k : 0;
            sums++;
        }
    }
    return work;
}

static bool run_sums(const tgi_call *call, tg_error *err) {
    const tgi_tiling *own = &((const summer *)call->step->prepared)->tiling;
    tgi_sums_args args = {tgi_address_of(tgi_cuda_queue_of(call->queue)->counters)};
    const int64_t slots = (int64_t)tgi_cuda_of(call->device)->multiprocessors * own->blocks;
    const int64_t share = tgi_max(describe_sums(call, args.sums) / slots, SHORTEST_CHUNK);
    int64_t parts = 0, blocks = 0;
    int32_t counters = 0;
    for (tgi_sum_args *sum = args.sums; sum < args.sums + call->step->result_count; sum++) {
        const int64_t size = (int64_t)sum->m * sum->n;
        const int64_t wanted =
            sum->k / (sum->a ? share : tgi_max(sum->k / SUM_CHUNKS, SHORTEST_CHUNK));
        const bool may_split = counters + sum->tiles <= TGI_CUDA_COUNTERS;
        sum->chunks =
            may_split ? (int32_t)tgi_max(tgi_min(wanted, (MAX_PARTS - parts) / size), 1) : 1;
        sum->chunk_length = tgi_round_up(tgi_ceil_div(sum->k, sum->chunks), own->depth);
        sum->parts = tgi_address_of((float *)call->scratch + parts);
        sum->first_counter = counters;
        if (sum->chunks > 1) {
            parts += size * sum->chunks;
            counters += sum->tiles;
        }
        blocks += (int64_t)sum->tiles * sum->chunks;
        sum->end = (uint32_t)blocks;
    }
    return tgi_tiling_launch(call, own, blocks, &args, err);
}

static const tgi_kernel sums_kernel = {.name = "cuda sums",
                                       .prepare = prepare_sums,
                                       .scratch_size = sums_scratch_size,
                                       .run = run_sums};

static bool is_transposed_product(const tgi_merger *self, const tgi_step *step) {
    return step->op == &tgi_op_matmul && self->target->precision != TG_PRECISION_EXACT &&
           step->results[0]->shape.rank == 2 && tgi_dim_is(step->operands[0]->strides[0], 1) &&
           tgi_dim_is(step->operands[1]->strides[1], 1);
}

/* If the step sums over its leading axes, this gives its operand as a matrix. */
static bool is_sum_of_rows(const tgi_step *step, tgi_value *rows) {
    if (step->op != &tgi_op_sum)
        return false;
    const tg_shape *axes = &step->attrs[0].dims;
    *rows = *step->operands[0];
    tg_shape leading = rows->shape;
    leading.rank = axes->rank;
    const tg_shape matrix =
        TG_SHAPE(tg_shape_count(leading), tg_shape_count(step->results[0]->shape));
    return axes->rank && axes->dims[axes->rank - 1].value == axes->rank - 1 &&
           matrix.dims[1].value >= TGI_WARP && tgi_value_reshape(rows, &matrix) &&
           tgi_dim_is(rows->strides[1], 1);
}

static bool has_small_result(const tgi_step *step) {
    return step->kernel && !tgi_runs_on_host(step) && step->result_count == 1 &&
           step->results[0]->dtype == TG_F32 && !is_large(step->results[0]) &&
           tg_shape_count(step->results[0]->shape).value &&
           tgi_value_has_layout(step->results[0], TGI_DENSE);
}

typedef struct waiting {
    tgi_step *members[TGI_MAX_SUMS];
    int count, products;
    summer summer;
} waiting;

/* A plain sum that is alone keeps its own kernel. */
static void release(tgi_merger *self, waiting *group) {
    if (group->products || group->count > 1) {
        for (int i = 0; i < group->count; i++) {
            tgi_value rows;
            if (is_sum_of_rows(group->members[i], &rows))
                group->members[i]->operands[0] = tgi_emit_view(&self->emitter, rows);
        }
        tgi_join_steps(self, group->members, group->count, &sums_kernel,
                       tgi_pool_copy(&self->schedule->pool, &group->summer, 1, sizeof group->summer,
                                     self->emitter.err));
    }
    group->count = group->products = 0;
}

void tgi_gather_sums(tgi_merger *self) {
    waiting group = {0};
    for (size_t at = self->first; at < self->schedule->first_commit; at++) {
        tgi_step *step = &self->schedule->steps.items[at];
        for (int i = 0; i < group.count; i++)
            if (tgi_steps_conflict(group.members[i], step))
                release(self, &group);
        tgi_value rows;
        const bool is_product = is_transposed_product(self, step);
        if (!has_small_result(step) || !(is_product || is_sum_of_rows(step, &rows)))
            continue;
        if (group.count == TGI_MAX_SUMS || group.products + is_product > MAX_WAITING_PRODUCTS)
            release(self, &group);
        group.summer.is_product[group.count] = is_product;
        group.members[group.count++] = step;
        group.products += is_product;
    }
    release(self, &group);
}
