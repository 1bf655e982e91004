/*
 * Joins the maps of the commit that follow each other over one shape, such as those of a weight and
 * its moments, so that each array is read once. Their formulas become one program for a machine
 * that holds a block in registers. It has only exact arithmetic, and so gives the bits of the maps.
 */
#include "compile/emit.h"
#include "cpu/kernels.h"

enum { MAX_MAPS = 4, MAX_PLACES = MAX_MAPS * (TGI_MAX_FORMULA_INPUTS + 1), TEMPORARIES = 8 };

/* A place is one of the step's operands, or from MAX_PLACES on a temporary block. */
typedef struct program {
    int count;
    struct {
        uint8_t opcode, place;
    } code[TGI_MAX_INSTRUCTIONS];
    tg_dtype dtype;
    tgi_updater *update;
    int map_count;
    const tgi_formula *formulas[MAX_MAPS];
    int place_count;
    const tgi_value *places[MAX_PLACES]; /* each map's operands, then its result */
    uint64_t scalars;                    /* a bit for each place */
} program;

static bool emit(program *self, tgi_opcode opcode, int place) {
    if (self->count == TGI_MAX_INSTRUCTIONS || place >= MAX_PLACES + TEMPORARIES)
        return false;
    self->code[self->count].opcode = (uint8_t)opcode;
    self->code[self->count++].place = (uint8_t)place;
    return true;
}

/* TGI_DO_LOAD if there is none. With `is_swapped`, the held block is the second operand. */
static tgi_opcode opcode_of(const tgi_term *term, bool is_swapped) {
    static const uint8_t opcodes[TGI_ELEMENTWISE_COUNT] = {
        [TGI_ADD] = TGI_DO_ADD, [TGI_MUL] = TGI_DO_MUL,       [TGI_SUB] = TGI_DO_SUB,
        [TGI_DIV] = TGI_DO_DIV, [TGI_SQUARE] = TGI_DO_SQUARE, [TGI_SQRT] = TGI_DO_SQRT};
    return opcodes[term->op] + (is_swapped && (term->op == TGI_SUB || term->op == TGI_DIV));
}

static bool is_read_after(const tgi_formula *formula, int term, int index) {
    for (const tgi_term *later = formula->terms + term + 1;
         later < formula->terms + formula->term_count; later++)
        if (later->operands[0] == index || later->operands[later->arity - 1] == index)
            return true;
    return false;
}

/* The formula's inputs are the places from `first` on, and its result is the next. */
static bool translate(program *self, const tgi_formula *formula, int first) {
    int places[TGI_MAX_FORMULA_INPUTS + TGI_MAX_FORMULA_TERMS] = {0}; /* by register */
    int temporary = MAX_PLACES;
    for (int i = 0; i < formula->input_count; i++)
        places[i] = first + i;
    for (int i = 0; i < formula->term_count; i++) {
        const tgi_term *term = &formula->terms[i];
        const int held = i ? formula->input_count + i - 1 : -1;
        const int a = term->operands[0], b = term->operands[term->arity - 1];
        const bool is_swapped = a != held && b == held;
        if (i && (is_read_after(formula, i, held) || (term->arity > 1 && a == held && b == held)))
            emit(self, TGI_DO_STORE, places[held] = temporary++);
        if (a != held && b != held)
            emit(self, TGI_DO_LOAD, places[a]);
        if (!opcode_of(term, false) || temporary > MAX_PLACES + TEMPORARIES)
            return false;
        emit(self, opcode_of(term, is_swapped), places[is_swapped ? a : b]);
    }
    return formula->term_count && emit(self, TGI_DO_STORE, first + formula->input_count);
}

static bool is_scalar(const tgi_value *value) {
    bool repeats = true;
    for (int axis = 0; axis < value->shape.rank; axis++)
        repeats = repeats && tgi_dim_is(value->strides[axis], 0);
    return repeats;
}

/* Each element must depend only on its own place in the states, which a scalar of one does not. */
static bool add_map(const tgi_schedule *schedule, const tgi_cpu *cpu, program *self,
                    const tgi_step *step) {
    program grown = *self;
    const tg_dtype dtype = self->map_count ? self->dtype : step->results[0]->dtype;
    grown.dtype = dtype;
    grown.update = dtype == TG_F32   ? cpu->vector->update
                   : dtype == TG_F64 ? cpu->vector->update_doubles
                                     : NULL;
    if (!grown.update || self->map_count == MAX_MAPS ||
        (self->map_count && !tgi_shape_equal(&step->results[0]->shape, &self->places[0]->shape)))
        return false;
    for (int i = 0; i <= step->operand_count; i++) {
        const tgi_value *value = i < step->operand_count ? step->operands[i] : step->results[0];
        const bool repeats =
            is_scalar(value) && schedule->buffers.items[value->buffer].kind != TGI_BUFFER_STATE;
        if (value->dtype != dtype ||
            !(repeats || (tgi_dim_is(value->offset, 0) && tgi_value_has_layout(value, TGI_DENSE))))
            return false;
        grown.scalars |= (uint64_t)repeats << grown.place_count;
        grown.places[grown.place_count++] = value;
    }
    grown.formulas[grown.map_count++] = step->formula;
    if (!translate(&grown, step->formula, self->place_count))
        return false;
    *self = grown;
    return true;
}

static void update_blocks(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const program *self = call->step->prepared;
    _Alignas(TGI_ALIGNMENT) char blocks[MAX_PLACES + TEMPORARIES][TGI_UPDATE_BLOCK];
    tgi_instruction code[TGI_MAX_INSTRUCTIONS];
    const size_t size = tg_dtype_size(call->results[0]->dtype);
    for (int i = 0; i < self->count; i++) {
        const int place = self->code[i].place;
        const bool is_temporary = place >= MAX_PLACES, repeats = self->scalars >> place & 1;
        char *data = is_temporary ? NULL : call->operands[place]->data;
        const bool is_array = !is_temporary && !repeats;
        code[i] =
            (tgi_instruction){is_array ? data : blocks[place], -is_array, self->code[i].opcode};
        if (data && repeats)
            tgi_cpu_of(call->device)
                ->vector->copy(&(tgi_tile){blocks[place], 0, 1}, &(tgi_tile){data}, size, 1,
                               TGI_UPDATE_BLOCK / (int64_t)size);
    }
    self->update(code, self->count, begin * TGI_UPDATE_BLOCK, end * TGI_UPDATE_BLOCK);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    const program *self = call->step->prepared;
    const int64_t block = TGI_UPDATE_BLOCK / tgi_size_of(call->results[0]->dtype);
    const int64_t count = tgi_view_count(call->results[0]), left = count & (block - 1);
    if (count > left)
        tgi_cpu_split(cpu, count / block, block * self->map_count, update_blocks, (void *)call);
    for (int map = 0, place = 0; left && map < self->map_count; map++) {
        const tgi_formula *formula = self->formulas[map];
        tgi_tile tiles[TGI_MAX_FORMULA_INPUTS + 1];
        for (int i = 0; i <= formula->input_count; i++, place++) {
            const int64_t step = !(self->scalars >> place & 1);
            tiles[i] =
                (tgi_tile){tgi_view_at(call->operands[place], step * (count - left)), 0, step};
        }
        tgi_cpu_formula(cpu, formula, tiles, tiles + formula->input_count, 1, left);
    }
    return true;
}

static const tgi_kernel update_kernel = {.name = "update", .run = run};

bool tgi_cpu_merge_updates(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    tgi_step *steps = schedule->steps.items;
    size_t kept = schedule->first_commit;
    for (size_t at = kept; !target->reference && at < schedule->steps.count;) {
        tgi_step merged = steps[at];
        program self = {0};
        for (; at < schedule->steps.count &&
               add_map(schedule, tgi_cpu_of(target->device), &self, &steps[at]);
             at++)
            if (self.map_count > 1)
                merged.ops =
                    tgi_pool_format(&schedule->pool, err, "%s, %s", merged.ops, steps[at].ops);
        program *own =
            self.map_count ? tgi_pool_copy(&schedule->pool, &self, 1, sizeof self, err) : NULL;
        if (err->code)
            return false;
        if (own) {
            merged.kind = TGI_STEP_NODE;
            merged.operands = own->places;
            merged.operand_count = own->place_count;
            merged.kernel = &update_kernel;
            merged.kernel_name = update_kernel.name;
            merged.prepared = own;
        }
        at += !own;
        steps[kept++] = merged;
    }
    if (!target->reference)
        schedule->steps.count = kept;
    return true;
}
