#include "ops/common.h"

#include "pipeline/streaming.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 32 };

stream_pair pair_with(const tg_graph *graph, const tg_graph *streamed, int64_t chunk) {
    assert_ok(&err);
    const tg_compile_options options = {.device = cpu(NULL, 1)};
    return (stream_pair){graph, streamed, runner_with(graph, options),
                         runner_with(streamed, options), chunk};
}

stream_pair pair_of(const tg_graph *graph, int64_t chunk) {
    return pair_with(graph, keep_graph(tg_stream(graph, "time", chunk, NULL, &err)), chunk);
}

int64_t least_chunk(const tg_graph *graph) {
    tg_graph_free(tg_stream(graph, "time", 1, NULL, &err));
    const char *multiple = err.code ? strstr(err.message, "multiple of ") : NULL;
    const int64_t least = multiple ? strtoll(multiple + strlen("multiple of "), NULL, 10) : 1;
    if (multiple)
        assert_error(&err, TG_ERROR_SHAPE, "the strides need a chunk");
    assert_ok(&err);
    return least;
}

static tg_view random_input(const tg_graph *graph, int index, int64_t batch, int64_t length,
                            int *time_axis) {
    const tg_fact *fact = tg_graph_fact(graph, tg_graph_input_at(graph, index)->outlet);
    tg_view like = {.dtype = fact->dtype, .rank = fact->shape.rank};
    *time_axis = -1;
    for (int axis = 0; axis < like.rank; axis++) {
        const char *symbol = tgi_dim_symbol_name(fact->shape.dims[axis]);
        like.shape[axis] = symbol ? batch : fact->shape.dims[axis].value;
        if (symbol && !strcmp(symbol, "time"))
            like.shape[ *time_axis = axis] = length;
    }
    return random_values(like);
}

/* `received` counts the elements that each output has given so far. */
static void check_pieces(stream_pair pair, int64_t run, bool is_last, int64_t *received) {
    for (int i = 0; i < tg_graph_output_count(pair.graph); i++) {
        const char *name = tg_graph_output_at(pair.graph, i)->name;
        const tg_stream_layout layout = tg_stream_describe(pair.streamed, name, &err);
        const tg_view piece = tg_stream_output(pair.chunked, name, &err);
        const tg_view whole = output(pair.whole, name);
        if (!layout.chunk) {
            if (is_last)
                assert_close(piece, whole, 1e-4);
            continue;
        }
        const int64_t count = piece.shape[layout.axis], total = whole.shape[layout.axis];
        assert_int_equal(output(pair.chunked, name).shape[layout.axis], layout.chunk);
        assert_true(received[i] + count <= total);
        assert_close(piece, tgi_view_narrow(&whole, layout.axis, received[i], count), 1e-4);
        received[i] += count;
        assert_int_equal(received[i],
                         tgi_max(0, tgi_min((run + 1) * layout.chunk - layout.delay, total)));
        assert_true(!is_last || received[i] == total);
    }
}

bool streams_as_whole(stream_pair pair, int64_t batch, int64_t length) {
    tg_view inputs[MOST_PORTS];
    int axes[MOST_PORTS];
    const int input_count = tg_graph_input_count(pair.graph);
    for (int i = 0; i < input_count; i++) {
        inputs[i] = random_input(pair.graph, i, batch, length, &axes[i]);
        tg_set_input_at(pair.whole, i, inputs[i], &err);
    }
    assert_ok(&err);
    const bool fits = tg_run(pair.whole, NULL);
    tg_set_state(
        pair.chunked, "stream",
        tg_graph_make_state(arena, pair.streamed, "stream", TG_SIZES({"batch", batch}), &err),
        &err);
    int64_t received[MOST_PORTS] = {0};
    for (int64_t run = 0, fed = 0, continues = true; continues; run++) {
        const int64_t count = tgi_min(pair.chunk, length - fed);
        for (int i = 0; i < input_count; i++)
            tg_set_input_at(
                pair.chunked, i,
                axes[i] < 0 ? inputs[i] : tgi_view_narrow(&inputs[i], axes[i], fed, count), &err);
        fed += count;
        tg_run(pair.chunked, &err);
        if (!fits && count < pair.chunk) {
            assert_error(&err, TG_ERROR_SHAPE, "the stream ended at a length of");
            return false;
        }
        continues = tg_stream_continues(pair.chunked, &err);
        assert_ok(&err);
        assert_true(continues || count < pair.chunk);
        if (fits)
            check_pieces(pair, run, !continues, received);
    }
    for (int i = 0; i < tg_graph_output_count(pair.graph); i++)
        assert_int_equal(
            tg_stream_length(pair.streamed, tg_graph_output_at(pair.graph, i)->name, length, &err),
            received[i]);
    return true;
}
