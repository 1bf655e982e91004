/* LSTM and GRU. The inputs of all steps are projected at once, so a step has one product. */
#include "nn/common.h"

/* One layer in one direction. */
typedef struct cell {
    const char *op;
    int gates;
    int carries; /* the hidden state, and for an LSTM the cell state */
    tg_function *step;
    tg_var weight, bias; /* of the hidden state; the bias may be none */
} cell;

static tg_var affine(tg_var x, tg_var weight, tg_var bias) {
    x = tg_project(x, (tg_weight){.values = weight});
    return tg_is_none(bias) ? x : tg_add(x, bias);
}

static void lstm_step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const cell *self = context;
    enum { INPUT, FORGET, CANDIDATE, OUTPUT };
    tg_var gates[4];
    tg_split(tg_add(inputs[2], affine(inputs[0], self->weight, self->bias)), -1, gates, 4);
    outputs[1] = tg_add(tg_mul(tg_sigmoid(gates[FORGET]), inputs[1]),
                        tg_mul(tg_sigmoid(gates[INPUT]), tg_tanh(gates[CANDIDATE])));
    outputs[0] = outputs[2] = tg_mul(tg_sigmoid(gates[OUTPUT]), tg_tanh(outputs[1]));
}

static void gru_step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const cell *self = context;
    enum { RESET, UPDATE, CANDIDATE };
    tg_var x[3], h[3];
    tg_split(inputs[1], -1, x, 3);
    tg_split(affine(inputs[0], self->weight, self->bias), -1, h, 3);
    const tg_var reset = tg_sigmoid(tg_add(x[RESET], h[RESET]));
    const tg_var update = tg_sigmoid(tg_add(x[UPDATE], h[UPDATE]));
    const tg_var candidate = tg_tanh(tg_add(x[CANDIDATE], tg_mul(reset, h[CANDIDATE])));
    outputs[0] = outputs[1] = tg_add(candidate, tg_mul(update, tg_sub(inputs[0], candidate)));
}

/* Which of a stack's cells is meant. */
typedef struct place {
    const tg_tree *layer;
    int depth;
    bool reverse;
} place;

/* None if the field is `optional` and absent. */
static tg_var field_of(tg_trace *trace, place at, const char *name, bool optional) {
    char field[64];
    snprintf(field, sizeof field, "%s_l%d%s", name, at.depth, at.reverse ? "_reverse" : "");
    return optional && !tgi_layer_has(at.layer, field) ? tg_none()
                                                       : tg_param_at(trace, at.layer, "%s", field);
}

static tg_var bias_of(const char *op, tg_var x, place at, const char *name, tg_dim rows) {
    const tg_var bias = field_of(x.trace, at, name, true);
    return tg_is_none(bias)
               ? bias
               : tg_cast(tgi_require_shape(op, name, bias, TG_SHAPE(rows)), tg_var_dtype(x));
}

/* Gives the hidden state of each step of `x [steps, batch, features]`, and moves `carries` on. */
static tg_var run_cell(cell self, tg_var x, place at, tg_var *carries) {
    const tg_dim hidden = tg_var_dim(carries[0], 1);
    const tg_dim rows = tg_dim_mul(hidden, tg_dim_of(self.gates));
    self.weight = tgi_require_shape(self.op, "weight_hh", field_of(x.trace, at, "weight_hh", false),
                                    TG_SHAPE(rows, hidden));
    self.bias = bias_of(self.op, x, at, "bias_hh", rows);
    const tg_var weight =
        tgi_require_shape(self.op, "weight_ih", field_of(x.trace, at, "weight_ih", false),
                          TG_SHAPE(rows, tg_var_dim(x, 2)));
    tg_var inputs[3] = {carries[0], carries[1]}, outputs[3] = {0};
    inputs[self.carries] = affine(x, weight, bias_of(self.op, x, at, "bias_ih", rows));
    tg_scan(self.step, &self, inputs, self.carries + 1, outputs, self.carries + 1,
            &(tg_scan_options){.carries = self.carries, .reverse = at.reverse});
    for (int i = 0; i < self.carries; i++)
        carries[i] = outputs[i];
    return outputs[self.carries];
}

static bool has_cell(tg_trace *trace, place at) {
    return !tg_is_none(field_of(trace, at, "weight_ih", true));
}

/* `states` are the first hidden and cell states, or none, and become the last. */
static tg_var run_stack(cell kind, tg_var x, const tg_tree *layer, tg_var *states) {
    tg_trace *trace = x.trace;
    const int directions = 1 + has_cell(trace, (place){layer, 0, true});
    int depths = 1;
    while (has_cell(trace, (place){layer, depths}))
        depths++;
    const tg_dim hidden = tg_var_dim(field_of(trace, (place){layer}, "weight_hh", false), -1);
    const tg_shape shape = TG_SHAPE((int64_t)depths * directions, tg_var_dim(x, 0), hidden);
    tg_var first[2] = {0};
    for (int i = 0; i < kind.carries; i++)
        first[i] = tg_is_none(states[i])
                       ? tg_full(trace, tg_var_dtype(x), shape, 0)
                       : tg_cast(tgi_require_shape(kind.op, "a first state", states[i], shape),
                                 tg_var_dtype(x));
    x = tg_swap_axes(x, 0, 1);
    for (int depth = 0, index = 0; depth < depths; depth++) {
        tg_var outputs[2];
        for (int direction = 0; direction < directions; direction++, index++) {
            tg_var carries[2] = {0};
            for (int i = 0; i < kind.carries; i++)
                carries[i] = tg_index(first[i], 0, index);
            outputs[direction] = run_cell(kind, x, (place){layer, depth, direction}, carries);
            for (int i = 0; i < kind.carries; i++) {
                const tg_var parts[] = {states[i], tg_expand_dims(carries[i], 0)};
                states[i] = index ? tg_concat(parts, 2, 0) : parts[1];
            }
        }
        x = tg_concat(outputs, directions, -1);
    }
    return tg_swap_axes(x, 0, 1);
}

static tg_recurrence recur(cell kind, tg_var x, const tg_tree *model, const char *path,
                           const tg_recurrent_options *options) {
    tg_var states[] = {options ? options->hidden : tg_none(), options ? options->cell : tg_none()};
    const tg_dtype dtype = tg_var_dtype(x);
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (tg_var_rank(x) != 3 || !tg_dtype_is_float(dtype))
        tgi_fail_shape(kind.op, "x must be floats [batch, steps, features]", x);
    if (tgi_layer_has(layer, "weight_hr_l0"))
        tg_trace_fail(x.trace, TG_ERROR_UNSUPPORTED, kind.op, "projections are not implemented");
    if (kind.carries == 1 && !tg_is_none(states[1]))
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, kind.op, "a GRU has no cell state");
    if (tg_trace_error(x.trace)->code) {
        const tg_var failed = tgi_no_layer(x.trace);
        return (tg_recurrence){failed, failed, failed};
    }
    const tg_var outputs = run_stack(kind, tgi_widen(x), layer, states);
    const tg_recurrence result = {tg_cast(outputs, dtype), tg_cast(states[0], dtype),
                                  kind.carries == 2 ? tg_cast(states[1], dtype) : tg_none()};
    tg_scope_end(x.trace);
    return result;
}

tg_recurrence tg_lstm(tg_var x, const tg_tree *model, const char *path,
                      const tg_recurrent_options *options) {
    return recur((cell){"lstm", .gates = 4, .carries = 2, lstm_step}, x, model, path, options);
}

tg_recurrence tg_gru(tg_var x, const tg_tree *model, const char *path,
                     const tg_recurrent_options *options) {
    return recur((cell){"gru", .gates = 3, .carries = 1, gru_step}, x, model, path, options);
}
