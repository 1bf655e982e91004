/* Project steps of many rows: round x, decode the weights, multiply by cuBLASLt, apply formulas. */
#include "compile/layout.h"
#include "gpu/cuda/blas.h"
#include "gpu/cuda/project.h"

#include <stdio.h>

extern const char tgi_source_cuda_bulk[];

/* Below these, reading the weights once for every 8 rows is quicker. */
enum { LEAST_DENSE_ROWS = 9, LEAST_DECODED_ROWS = 33 };
/* Weights are decoded this much at a time, so that they are still in L2 when multiplied. */
enum { DECODED_BYTES = 32 << 20 };

static bool decodes(const tgi_project *project) {
    return project->kind.format.bits || project->kind.dtype != project->bulk.factor;
}

static bool scales_rows(const tgi_project *project) {
    return project->bulk.factor == TG_F16;
}

tgi_gpu_function *tgi_bulk_compile(tg_device *device, const tgi_step *step, tg_dtype factor,
                                   const char *name, tg_error *err) {
    char settings[64];
    snprintf(settings, sizeof settings, "#define FACTOR %s\n#define SCALES_ROWS %d\n",
             tg_dtype_name(factor), factor == TG_F16);
    return tgi_project_compile(device, step, settings, tgi_source_cuda_bulk, name, err);
}

bool tgi_bulk_prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    tg_device *device = preparation->device;
    tgi_project *project = step->prepared;
    tgi_bulk *bulk = &project->bulk;
    const tgi_weight_kind kind = project->kind;
    bulk->factor = kind.is_exact ? TG_F32 : kind.format.bits ? TG_BF16 : kind.dtype;
    bulk->may_use_tf32 = preparation->precision == TG_PRECISION_FAST;
    const int least_rows = decodes(project) ? LEAST_DECODED_ROWS : LEAST_DENSE_ROWS;
    if (!tgi_may_exceed(step->operands[0]->shape.dims[0], least_rows - 1) ||
        !tgi_blas_open(tgi_cuda_of(device)))
        return true;
    bulk->least_rows = least_rows;
    bulk->round_rows = tgi_bulk_compile(device, step, bulk->factor, "round_rows", err);
    bulk->decode_weights = tgi_bulk_compile(device, step, bulk->factor, "decode_weights", err);
    bulk->finish_products = tgi_bulk_compile(device, step, bulk->factor, "finish_products", err);
    return !err->code;
}

static bool is_plain_sum(const tgi_call *call, const tgi_projection *projection) {
    const tgi_formula *formula = &projection->formula;
    const tgi_term *term = &formula->terms[0];
    if (formula->term_count != 1 || formula->input_count != 2 || term->op != TGI_ADD ||
        term->operands[0] == term->operands[1] || projection->product_count != 1)
        return false;
    const tgi_value *addend = call->step->operands[projection->first_extra];
    return tgi_value_has_layout(addend, TGI_DENSE);
}

/* Whether cuBLASLt can write the result itself. */
static bool is_direct(const tgi_call *call, int index) {
    const tgi_projection *projection = &call->step->projections[index];
    return !scales_rows(call->step->prepared) && call->results[index]->dtype == TG_F32 &&
           (!projection->formula.term_count || is_plain_sum(call, projection));
}

static int64_t decoded_columns(const tgi_project *project, int64_t n) {
    const int64_t row_bytes = project->kind.k * (int64_t)tg_dtype_size(project->bulk.factor);
    return tgi_min(n, tgi_max(DECODED_BYTES / row_bytes / 256 * 256, 8));
}

/* Offsets, after the workspace of cuBLASLt. */
typedef struct scratch_layout {
    size_t rounded, row_scales, decoded, products, end;
} scratch_layout;

static size_t room_for(int64_t rows, int64_t columns, size_t element) {
    int64_t bytes = 0;
    const int64_t too_much = INT64_MAX / 16;
    return tgi_mul(rows, columns * (int64_t)element, &bytes) && bytes < too_much
               ? (size_t)tgi_round_up(bytes, 256)
               : (size_t)too_much;
}

static scratch_layout lay_out(const tgi_call *call) {
    const tgi_project *project = call->step->prepared;
    const int64_t rows = call->operands[0]->shape[0];
    const size_t element = tg_dtype_size(project->bulk.factor);
    int64_t widest = 0;
    size_t products = 0;
    for (int i = 0; i < call->step->result_count; i++) {
        const int64_t n = call->results[i]->shape[1];
        widest = tgi_max(widest, n);
        if (call->step->result_count > 1 || !is_direct(call, i))
            products += call->step->projections[i].product_count * room_for(rows, n, sizeof(float));
    }
    scratch_layout layout = {.rounded = TGI_BLAS_WORKSPACE};
    layout.row_scales = layout.rounded + room_for(rows, project->kind.k, element);
    layout.decoded = layout.row_scales + room_for(rows, 1, sizeof(float));
    layout.products = layout.decoded;
    if (decodes(project))
        layout.products += room_for(decoded_columns(project, widest), project->kind.k, element);
    layout.end = layout.products + products;
    return layout;
}

size_t tgi_bulk_scratch_size(const tgi_call *call) {
    return lay_out(call).end;
}

typedef struct product {
    int projection;
    const tg_view *const *parts;
    tgi_address *place; /* where `finish_products` looks for it */
} product;

typedef struct bulk_run {
    const tgi_call *call;
    const tgi_project *project;
    tgi_project_args args;
    tgi_blas_product common;
    char *decoded, *free_scratch;
    bool finishes[TGI_MAX_PROJECTIONS];
    tg_error *err;
} bulk_run;

static void launch(const bulk_run *self, tgi_gpu_function *function, int64_t blocks,
                   const void *arguments) {
    if (!self->err->code)
        tgi_cuda_run(self->call->queue,
                     (tgi_cuda_launch){function, blocks, TGI_GROUP_SIZE, 0, arguments}, self->err);
}

static void multiply(const bulk_run *self, const tgi_blas_product *request) {
    if (!self->err->code)
        tgi_blas_multiply(self->call->queue, request, self->err);
}

static void multiply_decoded(const bulk_run *self, const product *own, tgi_blas_product request) {
    const int64_t n = request.n;
    const int64_t columns = decoded_columns(self->project, n);
    tgi_decode_args args = {tgi_address_of(own->parts[0]->data), tgi_address_of(self->decoded)};
    request.b.data = self->decoded;
    for (int64_t first = 0; first < n; first += columns) {
        tgi_blas_product slice = request;
        slice.n = tgi_min(columns, n - first);
        slice.result.data = (const float *)request.result.data + first;
        slice.addend.data = request.addend.data ? (const float *)request.addend.data + first : NULL;
        args.first_octet = first * request.k / 8;
        args.octets = slice.n * request.k / 8;
        launch(self, self->project->bulk.decode_weights, tgi_ceil_div(args.octets, TGI_GROUP_SIZE),
               &args);
        multiply(self, &slice);
    }
}

static char *keep_in_scratch(bulk_run *self, const product *own) {
    char *place = self->free_scratch;
    self->free_scratch += room_for(self->args.rows, own->parts[0]->shape[0], sizeof(float));
    self->finishes[own->projection] = true;
    *own->place = tgi_address_of(place);
    return place;
}

static tgi_blas_product request_for(const bulk_run *self, const product *own) {
    tgi_blas_product request = self->common;
    request.n = request.result.row_stride = request.addend.row_stride = own->parts[0]->shape[0];
    request.b.data = own->parts[0]->data;
    return request;
}

static void multiply_one(bulk_run *self, const product *own) {
    const tgi_call *call = self->call;
    const tgi_projection *projection = &call->step->projections[own->projection];
    tgi_blas_product request = request_for(self, own);
    if (is_direct(call, own->projection)) {
        request.result.data = call->results[own->projection]->data;
        if (projection->formula.term_count)
            request.addend.data = call->operands[projection->first_extra]->data;
    } else {
        request.result.data = keep_in_scratch(self, own);
    }
    if (decodes(self->project))
        multiply_decoded(self, own, request);
    else
        multiply(self, &request);
}

/* The result that is just this product, or NULL. */
static const char *plain_result(const tgi_call *call, const product *own) {
    return is_direct(call, own->projection) &&
                   !call->step->projections[own->projection].formula.term_count
               ? call->results[own->projection]->data
               : NULL;
}

/* Two weights of one shape are a batch of two, whose stride is the distance between them. */
static bool multiply_pair(bulk_run *self, const product *a, const product *b) {
    const bool is_ascending = tgi_address_of(a->parts[0]->data) < tgi_address_of(b->parts[0]->data);
    const product *low = is_ascending ? a : b;
    const product *high = is_ascending ? b : a;
    const uint64_t distance =
        tgi_address_of(high->parts[0]->data) - tgi_address_of(low->parts[0]->data);
    if (decodes(self->project) || a->parts[0]->shape[0] != b->parts[0]->shape[0] || distance >> 32)
        return false;
    tgi_blas_product request = request_for(self, low);
    request.batch = 2;
    request.b.batch_stride = (int64_t)(distance / tg_dtype_size(request.dtype));
    /* Strides cannot be negative, so the results must lie in the order of the weights. */
    const char *first = plain_result(self->call, low);
    const char *second = plain_result(self->call, high);
    if (!first || tgi_address_of(second) <= tgi_address_of(first)) {
        first = keep_in_scratch(self, low);
        second = keep_in_scratch(self, high);
    }
    request.result.data = first;
    request.result.batch_stride = (second - first) / (int64_t)sizeof(float);
    multiply(self, &request);
    return true;
}

static void round_rows(bulk_run *self) {
    const tg_view *x = self->call->operands[0];
    const tgi_value *symbolic = self->call->step->operands[0];
    self->common.a = (tgi_blas_matrix){x->data, x->strides[0]};
    if (x->dtype == self->common.dtype && !tgi_project_has_norm(self->call->step) &&
        tgi_value_has_layout(symbolic, TGI_DENSE))
        return;
    const char *rounded = (const char *)self->call->scratch + TGI_BLAS_WORKSPACE;
    self->args.rounded = tgi_address_of(rounded);
    self->common.a = (tgi_blas_matrix){rounded, self->common.k};
    launch(self, self->project->bulk.round_rows, self->args.rows, &self->args);
}

bool tgi_bulk_run(const tgi_call *call, tg_error *err) {
    const tgi_step *step = call->step;
    const tgi_project *project = step->prepared;
    const scratch_layout layout = lay_out(call);
    char *scratch = call->scratch;
    bulk_run self = {call,
                     project,
                     tgi_project_arguments(call),
                     .decoded = scratch + layout.decoded,
                     .free_scratch = scratch + layout.products,
                     .err = err};
    self.args.row_scales = tgi_address_of(scratch + layout.row_scales);
    self.common = (tgi_blas_product){
        project->bulk.factor, project->bulk.may_use_tf32,
        .batch = 1,           .m = self.args.rows,
        .k = project->kind.k, .b = {.row_stride = project->kind.k, .is_transposed = true},
        .workspace = scratch};
    round_rows(&self);

    product products[TGI_MAX_PROJECTIONS * TGI_MAX_PRODUCTS];
    int count = 0;
    for (int i = 0; i < step->result_count; i++)
        for (int j = 0; j < step->projections[i].product_count; j++)
            products[count++] =
                (product){i, call->operands + step->projections[i].products[j].operand,
                          &self.args.projections[i].weights[j]};
    for (int i = 0; i < count; i++) {
        if (i + 1 < count && multiply_pair(&self, &products[i], &products[i + 1]))
            i++;
        else
            multiply_one(&self, &products[i]);
    }

    int32_t tiles = 0;
    for (int i = 0; i < step->result_count; i++) {
        tgi_projection_args *projection = &self.args.projections[i];
        tiles += self.finishes[i] ? (int32_t)tgi_ceil_div(projection->n, TGI_GROUP_SIZE) : 0;
        projection->end = tiles;
    }
    launch(&self, project->bulk.finish_products,
           tiles * tgi_ceil_div(self.args.rows, TGI_FINISH_ROWS), &self.args);
    return !err->code;
}
