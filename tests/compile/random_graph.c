#include "compile/random_graph.h"

#include "tensor/view.h"

enum { MAX_VALUES = 256, MAX_RANK = 4, LARGEST = 6000 };

/* An exact value is a small multiple of 1/8 on every implementation. */
typedef struct value {
    tg_var var;
    bool exact;
} value;

typedef struct generator {
    tg_arena *tensors;
    tg_trace *trace;
    uint64_t seed;
    value values[MAX_VALUES];
    int count, depth, states;
    bool has_transforms, is_respelled;
    int order; /* of the derivatives that will be taken of what is being made */
} generator;

tg_view random_operand(tg_arena *tensors, uint64_t *seed, tg_view info) {
    const tg_view view = random_view(tensors, seed, info);
    const int64_t count = tg_dtype_is_float(view.dtype) ? tgi_view_count(&view) : 0;
    for (int64_t i = 0; i < count; i++) {
        const double eighths = (double)random_between(seed, -8, 8) / 8;
        tgi_convert(tgi_view_at(&view, i), view.dtype, 1, &eighths, TG_F64, 1, 1);
    }
    return view;
}

static int below(generator *g, int limit) {
    return (int)random_between(&g->seed, 0, limit - 1);
}

static tg_dtype any_dtype(generator *g) {
    static const tg_dtype dtypes[] = {TG_F32,  TG_F32, TG_F32, TG_F64, TG_F16,
                                      TG_BF16, TG_I32, TG_I8,  TG_I64, TG_BOOL};
    return dtypes[below(g, COUNT(dtypes))];
}

/* The count if every symbol were 8, roughly. */
static int64_t weight_of(tg_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        char text[200];
        const size_t length = tg_dim_format(shape.dims[axis], text, sizeof text);
        count *= tg_dim_is_known(shape.dims[axis]) ? shape.dims[axis].value + 1
                 : length > 45                     ? LARGEST
                                                   : 2 + (int64_t)length;
    }
    return count;
}

static void add(generator *g, value made) {
    if (g->count < MAX_VALUES && tg_var_rank(made.var) <= MAX_RANK &&
        weight_of(tg_var_shape(made.var)) <= LARGEST)
        g->values[g->count++] = made;
}

/* Mostly a recent one, which makes chains. */
static value pick(generator *g) {
    return g->values[g->count - 1 - below(g, below(g, 3) && g->count > 2 ? 2 : g->count)];
}

static tg_var tensor(generator *g, tg_view info) {
    const tg_view values = random_operand(g->tensors, &g->seed, info);
    const int kind = below(g, 5);
    if (!kind)
        return tg_constant(g->trace, values);
    return tg_param(g->trace,
                    (kind == 1 ? tg_tensor_mutable : tg_tensor_constant)(g->tensors, values, NULL));
}

static tg_var as_f32(value x) {
    return tg_cast(x.var, TG_F32);
}

static tg_var clipped(tg_var var) {
    return tg_clip(var, tg_number(-2), tg_number(2));
}

/* Keeps sums from growing until they cancel badly. The slope of a kink is a step function. */
static value rounded(const generator *g, tg_var var) {
    return (value){g->order ? tg_tanh(tg_mul(var, tg_number(0.5))) : clipped(var), false};
}

static value bounded(const generator *g, tg_var var, bool exact) {
    return exact ? (value){clipped(var), true} : rounded(g, var);
}

/* "length" is "tokens" in every run, which only a guard can tell. */
static tg_dim at_run_time(tg_var var, int axis) {
    const tg_dim dim = tg_var_dim(var, axis);
    return tg_dim_equal(dim, tg_symbol(var.trace, "length")) ? tg_symbol(var.trace, "tokens") : dim;
}

static bool broadcasts_to(tg_var part, tg_var whole) {
    bool fits = tg_var_rank(part) <= tg_var_rank(whole);
    for (int axis = -tg_var_rank(part); fits && axis < 0; axis++)
        fits = tg_dim_equal(at_run_time(part, axis), at_run_time(whole, axis)) ||
               tg_dim_equal(tg_var_dim(part, axis), TG_DIM(1));
    return fits;
}

/* An earlier value, or else a new tensor, that broadcasts to `x`. */
static value partner(generator *g, tg_var x) {
    for (int attempt = below(g, 4) ? 12 : 0; attempt > 0; attempt--) {
        const value other = g->values[below(g, g->count)];
        if (broadcasts_to(other.var, x))
            return other;
    }
    const tg_shape shape = tg_var_shape(x);
    const int rank = below(g, shape.rank + 1);
    int64_t sizes[TG_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const tg_dim dim = shape.dims[shape.rank - rank + axis];
        sizes[axis] = tg_dim_is_known(dim) && below(g, 4) ? dim.value : 1;
    }
    return (value){tensor(g, tg_view_of(NULL, TG_F32, rank, sizes)), true};
}

static value like(generator *g, value x, tg_dtype dtype) {
    const value other = partner(g, x.var);
    return (value){tg_broadcast(tg_cast(other.var, dtype), tg_var_shape(x.var)), other.exact};
}

static value unary(generator *g, value x) {
    static tg_var (*const exact[])(tg_var) = {tg_neg, tg_abs, tg_relu};
    static tg_var (*const smooth[])(tg_var) = {tg_tanh, tg_sigmoid, tg_silu, tg_gelu, tg_sin};
    if (below(g, 2) && (x.exact || !g->order))
        return (value){exact[below(g, COUNT(exact))](as_f32(x)), x.exact};
    return (value){smooth[below(g, COUNT(smooth))](as_f32(x)), false};
}

static value binary(generator *g, value x) {
    const value y = partner(g, x.var);
    const bool exact = x.exact && y.exact;
    const int kind = below(g, 6);
    if (kind == 0 && exact)
        return (value){tg_less(x.var, y.var), true};
    if (kind == 1 && x.exact)
        return (value){tg_where(tg_cast(x.var, TG_BOOL), y.var, y.exact ? x.var : tg_number(1)),
                       y.exact};
    if (kind == 2 && exact)
        return (value){tg_maximum(y.var, x.var), true};
    const tg_var a = as_f32(x);
    if (kind == 3)
        return rounded(g, tg_mul(a, y.var));
    return bounded(g, (kind == 4 ? tg_add : tg_sub)(y.var, a), exact);
}

static value cast(generator *g, value x) {
    const tg_dtype dtype = any_dtype(g);
    return (value){tg_cast(x.var, x.exact || dtype == TG_F64 ? dtype : TG_F32), x.exact};
}

static value reshape(generator *g, value x) {
    const int rank = tg_var_rank(x.var);
    const int axis = below(g, rank);
    const int kind = below(g, 4);
    tg_shape shape = tg_var_shape(x.var);
    const tg_dim half = tg_dim_div(shape.dims[axis], TG_DIM(2));
    if (kind == 0)
        return (value){tg_expand_dims(x.var, axis + below(g, 2)), x.exact};
    if (kind == 1 || !tg_dim_equal(tg_dim_add(half, half), shape.dims[axis]))
        return (value){tg_flatten(x.var, axis, axis + below(g, rank - axis)), x.exact};
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis + (kind == 2)] = half;
    shape.dims[axis + (kind != 2)] = TG_DIM(2);
    return (value){tg_reshape(x.var, shape), x.exact};
}

static value transpose(generator *g, value x) {
    const int first = below(g, tg_var_rank(x.var));
    return (value){tg_swap_axes(x.var, first, below(g, tg_var_rank(x.var))), x.exact};
}

static value broadcast(generator *g, value x) {
    const int axis = below(g, tg_var_rank(x.var) + 1);
    const tg_var wider = tg_expand_dims(x.var, axis);
    tg_shape shape = tg_var_shape(wider);
    shape.dims[axis] = below(g, 2) ? tg_batch(g->trace) : TG_DIM(3);
    return (value){tg_broadcast(wider, shape), x.exact};
}

static value slice(generator *g, value x) {
    static const int64_t ranges[][3] = {{1, TG_END, 1},   {0, -1, 1},       {-1, TG_END, 1},
                                        {0, 1, 1},        {1, 3, 1},        {0, TG_END, 2},
                                        {-1, TG_END, -1}, {-2, TG_END, -2}, {3, 0, -1}};
    const int64_t *range = ranges[below(g, COUNT(ranges))];
    return (value){tg_slice(x.var, below(g, tg_var_rank(x.var)), range[0], range[1], range[2]),
                   x.exact};
}

static value join(generator *g, value x) {
    const int axis = below(g, tg_var_rank(x.var));
    if (below(g, 2)) {
        const tg_dim before = below(g, 4) ? TG_DIM(below(g, 2)) : tg_batch(g->trace);
        return (value){tg_pad(x.var, axis, before, TG_DIM(below(g, 3)), tg_number(1)), x.exact};
    }
    const value y = like(g, x, TG_F32);
    return (value){tg_concat((tg_var[]){y.var, as_f32(x)}, 2, axis), x.exact && y.exact};
}

static value reduce(generator *g, value x) {
    const int axis = below(g, tg_var_rank(x.var));
    const tg_axes axes = tg_axes_of(1, &axis, below(g, 2));
    const int kind = below(g, 4);
    if (kind < 2 || (g->order && !x.exact))
        return bounded(g, tg_sum(as_f32(x), axes), x.exact);
    const tg_var padded = tg_pad(x.var, axis, TG_DIM(0), TG_DIM(1), tg_number(0));
    if (kind == 2 && x.exact)
        return (value){tg_minimum(tg_argmax(padded, axis), tg_number(2)), true};
    return (value){tg_max(padded, axes), x.exact};
}

static value multiply(generator *g, value x) {
    const tg_dim width = tg_var_dim(x.var, -1);
    const tg_var a = as_f32(x);
    if (tg_dim_is_known(width) && below(g, 2))
        return rounded(g, tg_matmul(a, tensor(g, TG_VIEW(NULL, TG_F32, width.value, 5))));
    const tg_var b = like(g, x, TG_F32).var;
    return rounded(g, tg_matmul(a, tg_var_rank(b) > 1 ? tg_swap_axes(b, -1, -2) : b));
}

static tg_weight matrix(generator *g, int64_t rows, int64_t columns) {
    static const tg_dtype dtypes[] = {TG_F32, TG_F32, TG_BF16, TG_F16};
    const tg_view info = TG_VIEW(NULL, dtypes[below(g, COUNT(dtypes))], rows, columns);
    if (!columns || columns % 32 || below(g, 2))
        return (tg_weight){.values = tensor(g, info)};
    const tg_tensor *dense =
        tg_tensor_constant(g->tensors, random_operand(g->tensors, &g->seed, info), NULL);
    const tg_quant quant = {.group_size = 32};
    return tg_weight_at(g->trace, tg_quantize_tensor(g->tensors, dense, quant, NULL), NULL);
}

/* Several of one x, some with epilogues. */
static value project(generator *g, value x) {
    static const int64_t heights[] = {1, 3, 8, 32, 35};
    const tg_dim width = tg_var_dim(x.var, -1);
    if (!tg_dim_is_known(width))
        return transpose(g, x);
    const tg_var input = as_f32(x);
    const int64_t height = heights[below(g, COUNT(heights))];
    tg_var last = tg_project(input, matrix(g, height, width.value));
    for (int more = below(g, 4); more > 0; more--) {
        const tg_var next = tg_project(input, matrix(g, height, width.value));
        if (below(g, 2))
            add(g, rounded(g, last));
        last = below(g, 2) ? tg_mul(tg_tanh(last), next) : tg_add(next, partner(g, next).var);
    }
    return below(g, 3) ? rounded(g, last) : (value){last, false};
}

static value normalize(generator *g, value x) {
    const tg_dim width = tg_var_dim(x.var, -1);
    const int kind = below(g, 3);
    if (kind == 0 || !tg_dim_is_known(width))
        return (value){tg_softmax(as_f32(x), below(g, tg_var_rank(x.var))), false};
    const tg_var scale = tensor(g, TG_VIEW(NULL, TG_F32, width.value));
    return (value){kind == 1 ? tg_normalize_rms(as_f32(x), scale, 0.5)
                             : tg_normalize_layer(as_f32(x), scale, scale, 0.5),
                   false};
}

static value constant(generator *g, value x) {
    (void)x;
    const int64_t rows = below(g, 2) ? 4 : 40;
    return (value){tensor(g, TG_VIEW(NULL, TG_F32, rows, 8)), true};
}

static void grow(generator *g, int steps);

typedef struct choice {
    generator *g;
    value model;
} choice;

static void branch(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    const choice *self = context;
    generator *g = self->g;
    const int count = g->count;
    grow(g, below(g, 4));
    results[0] = like(g, self->model, TG_F32).var;
    results[1] = tg_tanh(tg_sum(as_f32(pick(g)), TG_ALL_AXES));
    g->count = count;
}

static value cond(generator *g, value x) {
    if (g->depth == 2 + g->has_transforms)
        return x;
    const tg_var flag =
        tg_sum(as_f32(g->has_transforms && x.exact ? x : g->values[below(g, 4)]), TG_ALL_AXES);
    tg_var results[2];
    g->depth++;
    tg_cond(tg_greater(flag, tg_number(0)), branch, branch, &(choice){g, x}, results, 2);
    g->depth--;
    add(g, (value){results[1], false});
    return (value){results[0], false};
}

/* Other ops may read the old value, and it may become another state's new one. */
static value state(generator *g, value x) {
    if (g->depth || g->order)
        return x;
    const tg_var old = tg_state(g->trace, TG_F32, tg_var_shape(x.var), "state.%d", g->states++);
    add(g, (value){old, false});
    const tg_var next = like(g, x, TG_F32).var;
    tg_assign(old, below(g, 2) ? next : rounded(g, tg_add(old, as_f32(x))).var);
    return (value){old, false};
}

/* What a transform's function is made from. */
typedef struct part {
    generator *g;
    bool exact; /* its last input is */
    int carries;
} part;

/* Grows from the inputs. It gives the next carries, and two other results. */
static void function(tg_trace *t, void *context, const tg_var *in, tg_var *out) {
    (void)t;
    const part *self = context;
    generator *g = self->g;
    const int count = g->count;
    g->depth++;
    for (int i = 0; i <= self->carries; i++)
        add(g, (value){in[i], self->exact && i == self->carries});
    grow(g, 1 + below(g, 5));
    const tg_var last = as_f32(g->values[g->count - 1]);
    const tg_var total = tg_tanh(tg_mul(tg_sum(last, TG_ALL_AXES), tg_number(0.125)));
    for (int i = 0; i < self->carries; i++) {
        const tg_var other = like(g, (value){in[i]}, TG_F32).var;
        out[i] = below(g, 4) ? tg_sin(tg_add(other, total)) : other;
    }
    out[self->carries] = last;
    out[self->carries + 1] = as_f32(pick(g));
    g->depth--;
    g->count = count;
}

static value wrap(generator *g, value x) {
    const int kind = tg_var_rank(x.var) ? below(g, 3) : 0;
    part self = {g, x.exact, kind == 2 ? 1 + below(g, 2) : 0};
    tg_var in[3] = {0}, out[4] = {0};
    for (int i = 0; i < self.carries; i++)
        in[i] = as_f32(pick(g));
    /* Over many turns, a carry may amplify its rounding errors. */
    in[self.carries] = self.carries && weight_of(TG_SHAPE(tg_var_dim(x.var, 0))) > 12
                           ? tg_slice(x.var, 0, 0, 4, 1)
                           : x.var;
    const tg_scan_options options = {self.carries, below(g, 2)};
    if (kind == 0 && g->is_respelled)
        function(g->trace, &self, in, out);
    else if (kind == 0)
        tg_checkpoint(function, &self, in, 1, out, 2);
    else if (kind == 1 && !g->is_respelled)
        tg_vmap(function, &self, in, 1, out, 2, NULL);
    else
        tg_scan(function, &self, in, self.carries + 1, out, self.carries + 2, &options);
    for (int i = self.carries + 1; i > 0; i--)
        add(g, (value){out[i], false});
    return (value){out[0], false};
}

static value differentiate(generator *g, value x) {
    const int count = g->count;
    const tg_var input = tg_sin(as_f32(x));
    g->order++;
    add(g, (value){input, false});
    add(g, (value){input, false});
    grow(g, 1 + below(g, 6));
    const tg_var y = tg_sin(as_f32(g->values[g->count - 1]));
    g->order--;
    g->count = count;
    tg_var slope;
    if (below(g, 3))
        tg_vjp(&y, (tg_var[]){tg_mul(tg_cos(y), tg_number(0.25))}, 1, &input, &slope, 1);
    else
        tg_jvp(&input, &input, 1, &y, &slope, 1);
    return rounded(g, slope);
}

static value transform(generator *g, value x) {
    return g->order < 3 && !below(g, 3) ? differentiate(g, x) : wrap(g, x);
}

static void grow(generator *g, int steps) {
    static value (*const any_rank[])(generator *, value) = {
        unary, unary, binary, binary, binary, binary, cast, broadcast, constant, cond, state};
    static value (*const with_axes[])(generator *, value) = {
        reshape, reshape, transpose, transpose, slice,   slice,    slice,
        join,    reduce,  multiply,  project,   project, normalize};
    for (int i = 0; i < steps && !tg_trace_error(g->trace)->code; i++) {
        const value x = pick(g);
        if (g->has_transforms && g->depth < 3 && !below(g, 3 + g->depth + g->order))
            add(g, transform(g, x));
        else
            add(g, tg_var_rank(x.var) && below(g, 2) ? with_axes[below(g, COUNT(with_axes))](g, x)
                                                     : any_rank[below(g, COUNT(any_rank))](g, x));
    }
}

static tg_graph *generate(generator g, tg_allocator allocator, tg_error *error) {
    tg_trace *t = g.trace = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    const tg_dim batch = tg_batch(t);
    const tg_dim tokens = tg_symbol(t, "tokens");
    const int width = below(&g, 2) ? 32 : 6;
    add(&g, (value){tg_input(t, "row", any_dtype(&g), TG_SHAPE(width)), true});
    add(&g, (value){tg_input(t, "twin", TG_F32, TG_SHAPE(tg_symbol(t, "length"), width)), true});
    add(&g, (value){tg_input(t, "rows", TG_F32, TG_SHAPE(tokens, width)), true});
    add(&g, (value){tg_input(t, "block", TG_F32, TG_SHAPE(batch, tokens, width)), true});
    grow(&g, 5 + below(&g, g.has_transforms ? 8 : 40));
    for (int i = below(&g, 5); i >= 0; i--) {
        const char name[] = {(char)('a' + i), 0};
        tg_output(t, name, i ? g.values[below(&g, g.count)].var : g.values[g.count - 1].var);
    }
    return tg_trace_finish(t, error);
}

tg_graph *random_graph(tg_arena *tensors, uint64_t seed, tg_allocator allocator, tg_error *error) {
    return generate((generator){tensors, .seed = seed}, allocator, error);
}

tg_graph *random_transformed_graph(tg_arena *tensors, uint64_t seed, bool is_respelled,
                                   tg_allocator allocator, tg_error *error) {
    return generate((generator){tensors, .seed = seed, .has_transforms = true, is_respelled},
                    allocator, error);
}
