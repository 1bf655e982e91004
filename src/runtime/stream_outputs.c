/* Reading the outputs of a graph from `tg_stream`. */
#include "runtime/runtime.h"
#include "transform/stream.h"

#include <tgraph/stream.h>

/* How many outputs the whole graph had. Their layouts follow them, and then the clock. */
static int own_outputs(const tgi_program *program, tg_error *err) {
    for (int i = program->output_count - 1; i >= TGI_STREAM_DONE; i--)
        if (!strcmp(program->outputs[i].name, TGI_STREAM_DONE_NAME))
            return (i - TGI_STREAM_DONE) / 2;
    return tg_fail(err, TG_ERROR_ARGUMENT, "the graph was not made by tg_stream");
}

static bool lookup_length(const void *length, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)symbol, (void)err;
    range->low = range->high = *(const int64_t *)length;
    return true;
}

/* Turns `*length`, the input's, into the output's. */
static tg_stream_layout describe(const tgi_program *program, const char *name, int64_t *length,
                                 tg_error *err) {
    const int count = own_outputs(program, err);
    const int index = tgi_port_find(program->outputs, count, "streamed output", name, err);
    if (index < 0)
        return (tg_stream_layout){0};
    const tg_outlet outlet = program->outputs[count + index].outlet;
    const tg_dim *dims = program->nodes[outlet.node].outputs[outlet.slot].fact.shape.dims;
    tgi_range range = {0};
    tgi_dim_evaluate(dims[TGI_LAYOUT_LENGTH], lookup_length, length, &range, err);
    *length = range.low;
    return (tg_stream_layout){(int)dims[TGI_LAYOUT_AXIS].value, dims[TGI_LAYOUT_CHUNK].value,
                              dims[TGI_LAYOUT_DELAY].value};
}

tg_stream_layout tg_stream_describe(const tg_graph *streamed, const char *output, tg_error *err) {
    TGI_ENTER(err, (tg_stream_layout){0});
    return TGI_REQUIRE(streamed, err) ? describe(streamed->program, output, &(int64_t){0}, err)
                                      : (tg_stream_layout){0};
}

int64_t tg_stream_length(const tg_graph *streamed, const char *output, int64_t length,
                         tg_error *err) {
    TGI_ENTER(err, 0);
    if (length < 0)
        tg_fail(err, TG_ERROR_ARGUMENT, "%s: the length is negative", __func__);
    else if (TGI_REQUIRE(streamed, err))
        describe(streamed->program, output, &length, err);
    return err->code ? 0 : length;
}

/* One of the clock's outputs; 0 on an error. */
static int64_t read_clock(const tg_runner *runner, int which, tg_error *err) {
    const int index = TGI_REQUIRE(runner, err) ? 2 * own_outputs(runner->program, err) + which : 0;
    const tg_view view = tg_get_output_at(runner, index, err);
    int64_t value = 0;
    if (!err->code && !view.rank)
        tgi_convert(&value, TG_I64, 1, view.data, view.dtype, 1, 1);
    return value;
}

tg_view tg_stream_output(const tg_runner *runner, const char *name, tg_error *err) {
    TGI_ENTER(err, (tg_view){0});
    const int64_t runs = read_clock(runner, TGI_STREAM_RUNS, err);
    int64_t length = read_clock(runner, TGI_STREAM_LENGTH, err);
    if (err->code)
        return (tg_view){0};
    const tg_stream_layout layout = describe(runner->program, name, &length, err);
    const tg_view whole = tg_get_output(runner, name, err);
    if (!layout.chunk || layout.axis < 0 || layout.axis >= whole.rank)
        return whole;
    /* A state that was tampered with must not lead outside the output. */
    const uint64_t first = ((uint64_t)runs - 1) * (uint64_t)layout.chunk - (uint64_t)layout.delay;
    const int64_t size = whole.shape[layout.axis];
    const int64_t end = tgi_max(0, tgi_min((int64_t)((uint64_t)length - first), size));
    const int64_t start = tgi_max(0, tgi_min((int64_t)-first, end));
    return tgi_view_narrow(&whole, layout.axis, start, end - start);
}

bool tg_stream_continues(const tg_runner *runner, tg_error *err) {
    TGI_ENTER(err, false);
    return !read_clock(runner, TGI_STREAM_DONE, err) && !err->code;
}
