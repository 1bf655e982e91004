/* RNN, GRU and LSTM. The input is projected for all steps at once, and a scan does the rest. */
#include "onnx/maths.h"

#include <tgraph/loop.h>

enum { RNN, GRU, LSTM };
enum { X, INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, PEEPHOLES = FIRST_STATE + 2 };
enum { MAX_STATES = 2, MAX_ACTIVATIONS = 3 };

/* One direction of a layer. */
typedef struct cell {
    const struct cell_kind *kind;
    tg_dim size;
    tg_var weights;       /* [gates * size, size] */
    tg_var reset_weights; /* the last gate's, apart from the rest, if a GRU resets first */
    tg_var reset_bias;    /* if it resets after it projects */
    tg_var peepholes;
    tgi_onnx_activation activations[MAX_ACTIVATIONS];
    double clip; /* 0 for none */
    bool resets_late, couples_gates, has_lengths;
} cell;

typedef struct cell_kind {
    void (*advance)(const cell *self, tg_var projected, const tg_var *states, tg_var *next);
    int gates, states, activation_count;
    const char *activations[MAX_ACTIVATIONS];
} cell_kind;

static tg_var project(tg_var x, tg_var weights) {
    return tg_project(x, (tg_weight){.values = weights});
}

static tg_var gates_of(const cell *self, tg_var all, int axis, int first, int count) {
    return tg_narrow(all, axis, tg_dim_mul(tg_dim_of(first), self->size),
                     tg_dim_mul(tg_dim_of(count), self->size));
}

static tg_var gate(const cell *self, tg_var all, int index) {
    return gates_of(self, all, -1, index, 1);
}

static tg_var activate(const cell *self, int which, tg_var x) {
    const tgi_onnx_activation *f = &self->activations[which];
    if (self->clip > 0)
        x = tg_clip(x, tg_number(-self->clip), tg_number(self->clip));
    return f->apply(x, f->parameters);
}

static void advance_rnn(const cell *self, tg_var projected, const tg_var *states, tg_var *next) {
    next[0] = activate(self, 0, tg_add(project(states[0], self->weights), projected));
}

static void advance_gru(const cell *self, tg_var projected, const tg_var *states, tg_var *next) {
    enum { UPDATE, RESET, HIDDEN };
    const tg_var h = states[0];
    const tg_var own = project(h, self->weights);
    const tg_var update =
        activate(self, 0, tg_add(gate(self, own, UPDATE), gate(self, projected, UPDATE)));
    const tg_var reset =
        activate(self, 0, tg_add(gate(self, own, RESET), gate(self, projected, RESET)));
    const tg_var recalled =
        self->resets_late ? tg_mul(reset, tgi_onnx_plus(gate(self, own, HIDDEN), self->reset_bias))
                          : project(tg_mul(reset, h), self->reset_weights);
    const tg_var candidate = activate(self, 1, tg_add(recalled, gate(self, projected, HIDDEN)));
    next[0] = tg_add(candidate, tg_mul(update, tg_sub(h, candidate)));
}

static tg_var open_gate(const cell *self, tg_var gates, int index, tg_var memory) {
    const tg_var x = gate(self, gates, index);
    return activate(self, 0,
                    tg_is_none(self->peepholes)
                        ? x
                        : tg_add(x, tg_mul(gate(self, self->peepholes, index), memory)));
}

static void advance_lstm(const cell *self, tg_var projected, const tg_var *states, tg_var *next) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    const tg_var gates = tg_add(project(states[0], self->weights), projected);
    const tg_var input = open_gate(self, gates, INPUT, states[1]);
    const tg_var forget = self->couples_gates ? tg_sub(tg_number(1), input)
                                              : open_gate(self, gates, FORGET, states[1]);
    const tg_var candidate = activate(self, 1, gate(self, gates, CANDIDATE));
    next[1] = tg_add(tg_mul(forget, states[1]), tg_mul(input, candidate));
    /* The memory is no gate, so it is not clipped. */
    const tgi_onnx_activation *squash = &self->activations[2];
    next[0] =
        tg_mul(open_gate(self, gates, OUTPUT, next[1]), squash->apply(next[1], squash->parameters));
}

static const cell_kind kinds[] = {
    [RNN] = {advance_rnn, 1, 1, 1, {"Tanh"}},
    [GRU] = {advance_gru, 3, 1, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {advance_lstm, 4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

/* Past its length a row keeps its states, so that a reverse pass starts at the row's own end. */
static void step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const cell *self = context;
    const int states = self->kind->states;
    self->kind->advance(self, inputs[states], inputs, outputs);
    outputs[states] = outputs[0];
    if (!self->has_lengths)
        return;
    const tg_var is_within = inputs[states + 1];
    outputs[states] = tg_where(is_within, outputs[0], tg_number(0));
    for (int i = 0; i < states; i++)
        outputs[i] = tg_where(is_within, outputs[i], inputs[i]);
}

/* The parameters of all the activations lie in two lists, and each takes the next that it needs. */
static void read_activations(const tgi_onnx_call *call, cell *cells, int directions) {
    const cell_kind *kind = cells[0].kind;
    const int count = directions * kind->activation_count;
    const tgi_onnx_attribute *names = tgi_onnx_attribute_of(call, "activations");
    const tgi_onnx_reals lists[] = {tgi_onnx_real_list(call, "activation_alpha"),
                                    tgi_onnx_real_list(call, "activation_beta")};
    if (names && (!names->strings || names->count < count)) {
        tgi_onnx_fail(call, "the attribute activations needs %d names", count);
        return;
    }
    int used[2] = {0};
    for (int i = 0; i < count; i++) {
        const int place = i % kind->activation_count;
        const char *name = names ? names->strings[i] : kind->activations[place];
        const tgi_onnx_activation *found = tgi_onnx_find_activation(name);
        if (!found) {
            tgi_onnx_refuse(call, "the activation %s", name);
            return;
        }
        tgi_onnx_activation *f = &cells[i / kind->activation_count].activations[place];
        *f = *found;
        for (int p = 0; p < 2; p++)
            if (f->parameter_names[p] && used[p] < lists[p].count)
                f->parameters[p] = lists[p].items[used[p]++];
    }
}

/* A layer's operands, with time first. */
typedef struct layer {
    tg_var x, input_weights, state_weights, biases, peepholes, lengths, states[MAX_STATES];
} layer;

static tg_var checked(const tgi_onnx_call *call, const char *role, tg_var x, tg_shape shape) {
    const tg_shape given = tg_var_shape(x);
    if (tg_is_none(x) || tgi_guard_shapes(call->trace, &given, &shape, -1))
        return x;
    const tg_fact *fact = tgi_var_fact(x);
    return tgi_onnx_fail(call, "%s does not fit the layer's sizes: %s", role,
                         fact ? tgi_fact_name(fact).text : "");
}

static tg_var time_first(const tgi_onnx_call *call, tg_var x) {
    return !tg_is_none(x) && tgi_onnx_integer(call, "layout", 0) ? tg_swap_axes(x, 0, 1) : x;
}

static layer read_layer(const tgi_onnx_call *call, const cell *self, int directions) {
    const tg_var x = time_first(call, tgi_onnx_widen(call->inputs[X]));
    const tg_dim batch = tg_var_dim(x, 1);
    const tg_dim rows = tg_dim_mul(tg_dim_of(self->kind->gates), self->size);
    layer l = {.x = x};
    l.input_weights = checked(call, "W", call->inputs[INPUT_WEIGHTS],
                              TG_SHAPE(directions, rows, tg_var_dim(x, 2)));
    l.state_weights =
        checked(call, "R", call->inputs[STATE_WEIGHTS], TG_SHAPE(directions, rows, self->size));
    l.biases = checked(call, "B", tgi_onnx_input(call, BIASES),
                       TG_SHAPE(directions, tg_dim_add(rows, rows)));
    l.peepholes = checked(call, "P", tgi_onnx_input(call, PEEPHOLES),
                          TG_SHAPE(directions, tg_dim_mul(tg_dim_of(3), self->size)));
    l.lengths = checked(call, "sequence_lens", tgi_onnx_input(call, LENGTHS), TG_SHAPE(batch));
    const tg_shape state_shape = TG_SHAPE(directions, batch, self->size);
    for (int i = 0; i < self->kind->states; i++) {
        const tg_var given = time_first(call, tgi_onnx_input(call, FIRST_STATE + i));
        l.states[i] = tg_is_none(given) ? tg_full(call->trace, tg_var_dtype(x), state_shape, 0)
                                        : checked(call, "an initial state", given, state_shape);
    }
    return l;
}

/* The biases that can be added before the loop. It sets the cell's own. */
static tg_var split_biases(cell *self, tg_var both) {
    const int gates = self->kind->gates;
    const tg_var of_input = gates_of(self, both, 0, 0, gates);
    tg_var of_state = gates_of(self, both, 0, gates, gates);
    if (self->resets_late) {
        self->reset_bias = gate(self, of_state, 2);
        of_state =
            tg_pad(gates_of(self, of_state, 0, 0, 2), 0, tg_dim_of(0), self->size, tg_number(0));
    }
    return tg_add(of_input, of_state);
}

/* Writes the last states, and then the hidden state of every step. */
static void run_direction(cell *self, const layer *l, int direction, bool reverse,
                          tg_var *outputs) {
    const int states = self->kind->states;
    const tg_dtype dtype = tg_var_dtype(l->x);
    tg_var inputs[MAX_STATES + 2];
    for (int i = 0; i < states; i++)
        inputs[i] = tg_cast(tg_index(l->states[i], 0, direction), dtype);
    inputs[states] = project(l->x, tg_index(l->input_weights, 0, direction));
    if (!tg_is_none(l->biases))
        inputs[states] = tg_add(
            inputs[states], split_biases(self, tg_cast(tg_index(l->biases, 0, direction), dtype)));
    self->weights = tg_index(l->state_weights, 0, direction);
    /* Weights that were cut within the loop would not be packed. */
    if (self->kind == &kinds[GRU] && !self->resets_late) {
        self->reset_weights = gates_of(self, self->weights, 0, 2, 1);
        self->weights = gates_of(self, self->weights, 0, 0, 2);
    }
    if (!tg_is_none(l->peepholes))
        self->peepholes = tg_cast(tg_index(l->peepholes, 0, direction), dtype);
    self->has_lengths = !tg_is_none(l->lengths);
    const tg_var lengths = self->has_lengths ? tg_expand_dims(l->lengths, 1) : tg_none();
    if (self->has_lengths) {
        const tg_dim steps = tg_var_dim(l->x, 0);
        inputs[states + 1] =
            tg_less(tg_reshape(tg_iota(l->x.trace, TG_I64, steps), TG_SHAPE(steps, 1, 1)), lengths);
    }
    tg_scan(step, self, inputs, states + 1 + self->has_lengths, outputs, states + 1,
            &(tg_scan_options){.carries = states, .reverse = reverse});
    /* As in ONNX Runtime, a row of no steps ends in zeros. */
    for (int i = 0; self->has_lengths && i < states; i++)
        outputs[i] = tg_where(tg_greater(lengths, tg_number(0)), outputs[i], tg_number(0));
}

static tg_var join_directions(const tg_var *parts, int count, int axis) {
    return count == 1 ? tg_expand_dims(parts[0], axis) : tg_stack(parts, count, axis);
}

static void lower_recurrent(const tgi_onnx_call *call) {
    enum { FORWARD, REVERSE, BOTH };
    static const char *const ways[] = {"forward", "reverse", "bidirectional", NULL};
    const int way = tgi_onnx_choice(call, "direction", ways);
    const int directions = way == BOTH ? 2 : 1;
    if (!tgi_onnx_check_rank(call, "X", call->inputs[X], 3, 3) ||
        !tgi_onnx_check_rank(call, "R", call->inputs[STATE_WEIGHTS], 3, 3))
        return;
    cell cells[2];
    cells[0] = cells[1] = (cell){
        .kind = &kinds[call->variant],
        .size = tg_var_dim(call->inputs[STATE_WEIGHTS], 2),
        .clip = tgi_onnx_real(call, "clip", 0),
        .resets_late = call->variant == GRU && tgi_onnx_integer(call, "linear_before_reset", 0),
        .couples_gates = tgi_onnx_integer(call, "input_forget", 0),
    };
    read_activations(call, cells, directions);
    const layer l = read_layer(call, cells, directions);
    if (!tgi_onnx_ok(call))
        return;
    tg_var results[2][MAX_STATES + 1] = {0};
    for (int d = 0; d < directions; d++)
        run_direction(&cells[d], &l, d, way == REVERSE || d, results[d]);

    const int states = cells[0].kind->states;
    const tg_dtype dtype = tg_var_dtype(call->inputs[X]);
    tg_var y =
        join_directions((const tg_var[]){results[0][states], results[1][states]}, directions, 1);
    if (tgi_onnx_integer(call, "layout", 0))
        y = tg_transpose(y, TG_AXES(2, 0, 1, 3));
    call->outputs[0] = tg_cast(y, dtype);
    for (int i = 0; i < states; i++) {
        const tg_var last =
            join_directions((const tg_var[]){results[0][i], results[1][i]}, directions, 0);
        call->outputs[1 + i] = tg_cast(time_first(call, last), dtype);
    }
}

TGI_ONNX_FAMILY(tgi_onnx_recurrent) = {
    {"GRU", lower_recurrent, 3, GRU},
    {"LSTM", lower_recurrent, 3, LSTM},
    {"RNN", lower_recurrent, 3, RNN},
    {0},
};
