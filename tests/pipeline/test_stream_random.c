/* Seeded random graphs give the same results in chunks as whole. */
#include "pipeline/streaming.h"

#include <stdlib.h>

/* Every layer takes and gives [batch, CHANNELS, some length]. */
enum { CHANNELS = 4, GRAPHS = 500 };

static uint64_t seed;
static int64_t slowdown; /* the product of the strides so far, which is kept small */

static int64_t pick(int64_t low, int64_t high) {
    return random_between(&seed, low, high);
}

static int64_t pick_stride(void) {
    const int64_t stride = slowdown < 8 && !pick(0, 1) ? pick(2, 3) : 1;
    slowdown *= stride;
    return stride;
}

static tg_var weight(tg_view like) {
    return tg_mul(tg_param(trace, random_tensor(like)), tg_number(0.5));
}

static tg_var convolve(tg_var x, int64_t taps, tg_convolution_options options) {
    options.groups = (int64_t[]){1, 1, 2, CHANNELS}[pick(0, 3)];
    x = tg_convolve(x, weight(TG_VIEW(NULL, TG_F32, CHANNELS, CHANNELS / options.groups, taps)),
                    &options);
    return tg_add(x, weight(TG_VIEW(NULL, TG_F32, CHANNELS, 1)));
}

static tg_var same_size(tg_var x) {
    return convolve(x, pick(1, 4),
                    (tg_convolution_options){.dilation = {pick(1, 3)}, .same_size = true});
}

static tg_var convolution(tg_var x) {
    const int64_t taps = pick(1, 5), stride = pick_stride(), padding = pick(0, 4);
    return convolve(x, taps, (tg_convolution_options){{stride}, {padding}, {pick(1, 3)}});
}

static tg_var transposed(tg_var x) {
    const int64_t taps = pick(1, 5), stride = pick(1, 3), padding = pick(0, 3), added = pick(0, 2);
    return convolve(
        x, taps,
        (tg_convolution_options){
            {stride}, {padding}, {pick(1, 2)}, .transposed = true, .output_padding = {added}});
}

static tg_var pooling(tg_var x) {
    tg_pool_options options = {.window = {pick(1, 5)}};
    options.stride[0] = pick_stride();
    options.padding[0] = pick(0, options.window[0] / 2);
    options.round_up = pick(0, 1);
    options.exclude_padding = pick(0, 1);
    return pick(0, 1) ? tg_max_pool(x, &options) : tg_average_pool(x, &options);
}

static tg_var padding(tg_var x) {
    const int64_t before = pick(0, 9), after = pick(0, 1) * 5;
    return tg_pad(x, 2, TG_DIM(before), TG_DIM(after), tg_number((double)pick(-1, 1)));
}

static tg_var margin(tg_var x, bool at_end) {
    const int64_t width = pick(1, 5);
    if (!pick(0, 2))
        return tg_broadcast(tg_narrow(x, 2, TG_DIM(at_end ? -1 : 0), TG_DIM(1)),
                            TG_SHAPE(tg_batch(trace), CHANNELS, width));
    return tg_flip(tg_narrow(x, 2, TG_DIM(at_end ? -1 - width : 1), TG_DIM(width)), 2);
}

static tg_var reflection(tg_var x) {
    tg_var parts[] = {margin(x, false), x, x};
    parts[2] = margin(x, true);
    const int first = (int)pick(0, 1);
    return tg_concat(parts + first, (first || pick(0, 1) ? 3 : 2) - first, 2);
}

static tg_var slice(tg_var x) {
    const int64_t start = pick(0, 6), stop = pick(0, 1) ? TG_END : pick(-6, -1);
    return tg_slice(x, 2, start, stop, pick_stride());
}

static tg_var difference(tg_var x) {
    const int64_t lag = pick(1, 7);
    return tg_sub(tg_slice(x, 2, lag, TG_END, 1), tg_slice(x, 2, 0, -lag, 1));
}

static tg_var cumsum(tg_var x) {
    return tg_sin(tg_cumsum(tg_mul(x, tg_number(0.1)), (int)pick(1, 2)));
}

static tg_var recurrence(tg_var x) {
    const bool is_lstm = pick(0, 1);
    const tg_tree *cell =
        (is_lstm ? tg_lstm_init : tg_gru_init)(arena, &seed, CHANNELS, CHANNELS, NULL, &err);
    const tg_recurrent_options options = {.hidden =
                                              tg_broadcast(weight(TG_VIEW(NULL, TG_F32, CHANNELS)),
                                                           TG_SHAPE(1, tg_batch(trace), CHANNELS))};
    const tg_recurrence result =
        (is_lstm ? tg_lstm : tg_gru)(tg_swap_axes(x, 1, 2), cell, "", &options);
    static int count;
    char name[32];
    snprintf(name, sizeof name, "hidden%d", count++);
    if (!pick(0, 2))
        tg_output(trace, name, result.hidden);
    return tg_swap_axes(result.outputs, 1, 2);
}

/* With time merged into the batch, on either side of it. */
static tg_var projection(tg_var x) {
    const bool is_time_first = pick(0, 1);
    x = tg_transpose(x, is_time_first ? TG_AXES(2, 0, 1) : TG_AXES(0, 2, 1));
    const tg_var rows =
        tg_matmul(tg_flatten(x, 0, 1), weight(TG_VIEW(NULL, TG_F32, CHANNELS, CHANNELS)));
    x = tg_reshape(tg_softmax(rows, -1), tg_var_shape(x));
    return tg_transpose(x, is_time_first ? TG_AXES(1, 2, 0) : TG_AXES(0, 2, 1));
}

static tg_var repetition(tg_var x) {
    x = tg_stack((tg_var[]){x, tg_neg(x)}, 2, 3);
    return tg_flatten(x, 2, 3);
}

/* Pads to an even length, and averages pairs. */
static tg_var pairing(tg_var x) {
    const tg_dim length = tg_var_dim(x, 2);
    const tg_dim pairs = tg_dim_div(tg_dim_add(length, TG_DIM(1)), TG_DIM(2));
    slowdown *= 2;
    x = tg_pad(x, 2, TG_DIM(0), tg_dim_sub(tg_dim_mul(pairs, TG_DIM(2)), length),
               tg_number((double)pick(0, 1)));
    return tg_mean(tg_reshape(x, TG_SHAPE(tg_batch(trace), CHANNELS, pairs, 2)), TG_AXES(3));
}

static tg_var positions(tg_var x) {
    return tg_add(tg_tanh(x), tg_cos(tg_iota(trace, TG_F32, tg_var_dim(x, 2))));
}

static tg_var from_first(tg_var x) {
    return tg_sub(x, tg_mean(tg_narrow(x, 2, TG_DIM(pick(0, 3)), TG_DIM(3)), TG_KEEP_AXES(2)));
}

typedef tg_var layer(tg_var x);

static tg_var branches(tg_var x) {
    static layer *const keepers[] = {same_size, same_size,  cumsum,    recurrence,
                                     positions, from_first, projection};
    tg_var ends[] = {x, x};
    for (int64_t count = pick(1, 3); count > 0; count--) {
        tg_var *end = &ends[pick(0, 1)];
        *end = keepers[pick(0, COUNT(keepers) - 1)](*end);
    }
    return pick(0, 1) ? tg_add(ends[0], ends[1]) : tg_slice(tg_concat(ends, 2, 1), 1, 1, TG_END, 2);
}

static const tg_graph *random_graph(void) {
    static layer *const layers[] = {
        convolution, convolution, transposed, pooling,    padding, reflection, slice,    difference,
        cumsum,      recurrence,  projection, repetition, pairing, from_first, branches, branches};
    slowdown = 1;
    tg_var x =
        tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), CHANNELS, tg_symbol(trace, "time")));
    for (int64_t count = pick(1, 5); count > 0; count--) {
        x = layers[pick(0, COUNT(layers) - 1)](x);
        if (count == 3)
            tg_output(trace, "inner", x);
    }
    tg_output(trace, "y", x);
    const tg_graph *graph = finish();
    assert_ok(&err);
    return graph;
}

static void chunks_add_up_to_the_whole(void **state) {
    const char *wanted = getenv("TGRAPH_STREAM_GRAPHS");
    const int64_t graphs = wanted ? strtoll(wanted, NULL, 10) : GRAPHS;
    int64_t compared = 0;
    for (int64_t i = 0; i < graphs; i++) {
        seed = (uint64_t)i + 1;
        const tg_graph *graph = random_graph();
        const int64_t chunk = least_chunk(graph) * (pick(0, 1) ? 1 : pick(2, 7));
        const stream_pair pair = pair_of(graph, chunk);
        compared += streams_as_whole(pair, 1, pick(0, 12));
        compared += streams_as_whole(pair, 2, pick(13, 40));
        compared += streams_as_whole(pair, 1, chunk * (1 + 40 / chunk));
        compared += streams_as_whole(pair, 3, pick(41, 90));
        workbench_teardown(state);
        workbench_setup(state);
    }
    assert_true(compared > 3 * graphs);
}

int main(void) {
    const struct CMUnitTest tests[] = {workbench_test(chunks_add_up_to_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
