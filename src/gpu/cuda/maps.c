/*
 * Many maps in one launch. Maps of one size that share arrays form a chain, which each thread runs
 * in order for its own element. Chains that differ only in size share their code.
 */
#include "gpu/cuda/merge.h"
#include "graph/dim.h"

#include <stdio.h>

extern const char tgi_source_cuda_maps[];

_Static_assert(sizeof(tgi_maps_args) <= 4096, "a kernel can take it");

enum { MAX_LINKS = 6, MAX_KINDS = 8, SLIGHT_BYTES = 128 << 10, MAX_HOIST = 128 };

typedef struct chain {
    int count;
    struct {
        const tgi_formula *formula;
        unsigned scalars; /* a bit for each operand */
    } links[MAX_LINKS];
} chain;

typedef struct batch {
    int count, kind_count;
    int kind_of[TGI_MAX_CHAINS];
    chain kinds[MAX_KINDS];
    tgi_gpu_function *function;
} batch;

static void write_chain(tgi_writer *writer, const chain *own, int kind) {
    for (int i = 0; i < own->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "formula%d_%d", kind, i);
        tgi_gpu_write_formula(writer, name, own->links[i].formula);
    }
    tgi_write(writer, "FUNCTION void chain%d(const tgi_address *at, int64_t index) {\n", kind);
    for (int i = 0, address = 0; i < own->count; i++) {
        const tgi_formula *formula = own->links[i].formula;
        const tg_dtype result = formula->term_count ? formula->terms[formula->term_count - 1].dtype
                                                    : formula->input_dtypes[0];
        tgi_write(writer, "((type_%s *)at[%d])[index] = formula%d_%d(", tg_dtype_name(result),
                  address + formula->input_count, kind, i);
        for (int j = 0; j < formula->input_count; j++)
            tgi_write(writer, "%s((const type_%s *)at[%d])[%s]", j ? ", " : "",
                      tg_dtype_name(formula->input_dtypes[j]), address++,
                      own->links[i].scalars >> j & 1 ? "0" : "index");
        tgi_write(writer, ");\n");
        address++;
    }
    tgi_write(writer, "}\n");
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    enum { SIZE = MAX_KINDS * MAX_LINKS * TGI_GPU_TEXT_SIZE };
    const tg_allocator *allocator = &preparation->device->allocator;
    batch *own = step->prepared;
    char *text = tgi_realloc(allocator, NULL, SIZE, err);
    if (!text)
        return false;
    tgi_writer writer = tgi_writer_on(text, SIZE);
    for (int kind = 0; kind < own->kind_count; kind++)
        write_chain(&writer, &own->kinds[kind], kind);
    tgi_write(&writer, "#define CHAINS");
    for (int kind = 0; kind < own->kind_count; kind++)
        tgi_write(&writer, " CHAIN(%d)", kind);
    tgi_write(&writer, "\n");
    own->function = tgi_gpu_compile(
        preparation->device,
        (const char *[]){tgi_source_cuda_abi, text, tgi_source_cuda_maps, NULL}, "maps", err);
    tgi_free(allocator, text);
    return own->function;
}

static bool run(const tgi_call *call, tg_error *err) {
    const batch *own = call->step->prepared;
    const tg_view *const *operand = call->operands, *const *result = call->results;
    tgi_maps_args args = {0};
    int64_t blocks = 0;
    int address = 0;
    for (int i = 0; i < TGI_MAX_CHAINS; i++) {
        const chain *kind = i < own->count ? &own->kinds[own->kind_of[i]] : NULL;
        args.chains[i].count = kind ? tgi_view_count(*result) : 0;
        blocks += tgi_ceil_div(args.chains[i].count, TGI_GROUP_SIZE);
        args.chains[i].end = (uint32_t)blocks;
        args.chains[i].kind = (uint16_t)own->kind_of[i];
        args.chains[i].first_address = (uint16_t)address;
        for (int link = 0; kind && link < kind->count; link++) {
            for (int j = 0; j < kind->links[link].formula->input_count; j++)
                args.addresses[address++] = tgi_address_of((*operand++)->data);
            args.addresses[address++] = tgi_address_of((*result++)->data);
        }
    }
    return tgi_cuda_run(call->queue,
                        (tgi_cuda_launch){own->function, blocks, TGI_GROUP_SIZE, 0, &args}, err);
}

static const tgi_kernel kernel = {.name = "cuda maps", .prepare = prepare, .run = run};

static bool is_scalar(const tgi_value *value) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (!tgi_dim_is(value->strides[axis], 0) && !tgi_dim_is(value->shape.dims[axis], 1))
            return false;
    return true;
}

static bool is_flat_map(const tgi_step *step) {
    bool is_flat = step->kind == TGI_STEP_MAP && tgi_value_has_layout(step->results[0], TGI_DENSE);
    for (int i = 0; is_flat && i < step->operand_count; i++)
        is_flat =
            is_scalar(step->operands[i]) || tgi_value_has_layout(step->operands[i], TGI_DENSE);
    return is_flat;
}

/* Whether each thread touches of what `writer` writes only the element that it writes itself. */
static bool stays_in_thread(const tgi_step *writer, const tgi_step *other) {
    const tgi_value *written = writer->results[0];
    for (int i = 0; i <= other->operand_count; i++) {
        const tgi_value *used = i ? other->operands[i - 1] : other->results[0];
        if (used->buffer == written->buffer &&
            !(tg_dim_equal(used->offset, written->offset) && tgi_value_has_layout(used, TGI_DENSE)))
            return false;
    }
    return true;
}

static bool shares_an_array(const tgi_step *a, const tgi_step *b) {
    for (int i = 0; i < a->operand_count; i++)
        for (int j = 0; j < b->operand_count; j++)
            if (a->operands[i]->buffer == b->operands[j]->buffer && !is_scalar(a->operands[i]))
                return true;
    return tgi_steps_conflict(a, b) || is_scalar(a->results[0]);
}

static bool can_follow(const tgi_step *first, int count, const tgi_step *step) {
    if (!tg_dim_equal(tg_shape_count(first->results[0]->shape),
                      tg_shape_count(step->results[0]->shape)))
        return false;
    bool shares = false;
    for (const tgi_step *link = first; link < first + count; link++) {
        if (!stays_in_thread(link, step) || !stays_in_thread(step, link))
            return false;
        shares = shares || shares_an_array(link, step);
    }
    return shares;
}

static chain find_chain(const tgi_step *first, const tgi_step *end) {
    chain found = {0};
    for (const tgi_step *step = first; step < end && found.count < MAX_LINKS && is_flat_map(step) &&
                                       (step == first || can_follow(first, found.count, step));
         step++, found.count++) {
        found.links[found.count].formula = step->formula;
        for (int i = 0; i < step->operand_count; i++)
            found.links[found.count].scalars |= (unsigned)is_scalar(step->operands[i]) << i;
    }
    return found;
}

static bool are_alike(const tgi_formula *a, const tgi_formula *b) {
    return a->input_count == b->input_count && a->term_count == b->term_count &&
           !memcmp(a->input_dtypes, b->input_dtypes, sizeof a->input_dtypes) &&
           !memcmp(a->terms, b->terms, (size_t)a->term_count * sizeof *a->terms);
}

static int find_kind(const batch *own, const chain *wanted) {
    for (int kind = 0; kind < own->kind_count; kind++) {
        const chain *known = &own->kinds[kind];
        bool is_same = known->count == wanted->count;
        for (int i = 0; is_same && i < known->count; i++)
            is_same = known->links[i].scalars == wanted->links[i].scalars &&
                      are_alike(known->links[i].formula, wanted->links[i].formula);
        if (is_same)
            return kind;
    }
    return own->kind_count;
}

/* Joins the maps from `first` on that one launch can take, and gives the step after them. */
static tgi_step *join_from(tgi_merger *self, tgi_step *first, const tgi_step *end) {
    batch own = {0};
    tgi_step *members[TGI_MAX_CHAINS * MAX_LINKS];
    int count = 0, addresses = 0;
    while (own.count < TGI_MAX_CHAINS) {
        const chain next = find_chain(first + count, end);
        const int kind = find_kind(&own, &next);
        bool fits = next.count && kind < MAX_KINDS;
        for (int i = count; i < count + next.count; i++) {
            members[i] = first + i;
            addresses += first[i].operand_count + 1;
            for (int j = 0; fits && j < count; j++)
                fits = !tgi_steps_conflict(first + j, first + i);
        }
        if (!fits || addresses > TGI_MAX_MAP_ADDRESSES)
            break;
        own.kinds[kind] = next;
        own.kind_count += kind == own.kind_count;
        own.kind_of[own.count++] = kind;
        count += next.count;
    }
    if (count > 1)
        tgi_join_steps(
            self, members, count, &kernel,
            tgi_pool_copy(&self->schedule->pool, &own, 1, sizeof own, self->emitter.err));
    return first + tgi_max(count, 1);
}

/* Whether the map is so small that its launch is all that it costs. */
static bool is_slight(const tgi_merger *self, const tgi_step *step) {
    return is_flat_map(step) &&
           tgi_typical_bytes(&self->schedule->buffers.items[step->results[0]->buffer]) <=
               SLIGHT_BYTES;
}

/* Moves each such map up, to just after the first map that it can reach. */
static void hoist_slight_maps(const tgi_merger *self) {
    tgi_step *steps = self->schedule->steps.items;
    for (size_t at = self->first; at < self->schedule->first_commit; at++) {
        if (!is_slight(self, &steps[at]))
            continue;
        size_t place = at;
        for (size_t before = at; before > self->first && at - before < MAX_HOIST; before--) {
            place = is_flat_map(&steps[before - 1]) ? before : place;
            if (tgi_steps_conflict(&steps[before - 1], &steps[at]))
                break;
        }
        const tgi_step map = steps[at];
        memmove(steps + place + 1, steps + place, (at - place) * sizeof map);
        steps[place] = map;
    }
}

void tgi_batch_maps(tgi_merger *self) {
    hoist_slight_maps(self);
    tgi_step *steps = self->schedule->steps.items;
    const size_t ends[] = {self->schedule->first_commit, self->schedule->steps.count};
    size_t at = self->first;
    for (size_t i = 0; i < TGI_COUNT(ends); i++)
        while (!self->emitter.err->code && at < ends[i])
            at = (size_t)(join_from(self, steps + at, steps + ends[i]) - steps);
}
