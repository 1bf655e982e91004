/* What a stream reports, what it refuses, and the layers that users stream. */
#include "pipeline/streaming.h"

static tg_dim time_of(tg_trace *t) {
    return tg_symbol(t, "time");
}

static tg_var sequence(void) {
    return tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 4, time_of(trace)));
}

static tg_var convolve(tg_var x, int64_t taps, tg_convolution_options options) {
    return tg_convolve(x, tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, 4, 4, taps))),
                       &options);
}

static const tg_graph *giving(tg_var y) {
    tg_output(trace, "y", y);
    return finish();
}

static void assert_streams(const tg_graph *graph, int64_t chunk, int64_t y_chunk, int64_t delay) {
    const stream_pair pair = pair_of(graph, chunk);
    const tg_stream_layout layout = tg_stream_describe(pair.streamed, "y", &err);
    assert_int_equal(layout.chunk, y_chunk);
    assert_int_equal(layout.delay, delay);
    assert_true(streams_as_whole(pair, 2, 7 * chunk + chunk / 2));
    assert_true(streams_as_whole(pair, 1, 8 * chunk));
}

static void delays_are_the_least_possible(void **state) {
    (void)state;
    const tg_convolution_options plain = {0};
    assert_streams(giving(tg_relu(sequence())), 4, 4, 0);
    assert_streams(giving(convolve(sequence(), 5, plain)), 4, 4, 4);
    assert_streams(giving(convolve(sequence(), 5, (tg_convolution_options){.padding = {2}})), 4, 4,
                   2);
    tg_var x = sequence();
    for (int64_t dilation = 1; dilation <= 16; dilation *= 2)
        x = tg_add(x, convolve(tg_pad(x, 2, TG_DIM(2 * dilation), TG_DIM(0), tg_number(0)), 3,
                               (tg_convolution_options){.dilation = {dilation}}));
    assert_streams(giving(tg_mul(x, tg_number(0.01))), 4, 4, 0);
    assert_streams(giving(convolve(sequence(), 3, (tg_convolution_options){{2}, {1}})), 4, 2, 0);
    assert_streams(
        giving(convolve(sequence(), 4, (tg_convolution_options){{2}, {1}, .transposed = true})), 4,
        8, 1);
}

static void scatters_stream_across_their_axis(void **state) {
    (void)state;
    const tg_var x = convolve(sequence(), 3, (tg_convolution_options){0});
    const tg_var best = tg_expand_dims(tg_argmax(x, 1), 1),
                 zeros = tg_full(trace, TG_F32, tg_var_shape(x), 0);
    assert_streams(giving(tg_scatter_add(tg_scatter(zeros, best, tg_number(1), 1), best,
                                         tg_max(x, TG_KEEP_AXES(1)), 1)),
                   4, 4, 2);
}

static void spectra_stream_with_their_reflected_ends(void **state) {
    (void)state;
    const tg_stft_options variants[] = {
        {0}, {.drop_last = true}, {.uncentered = true}, {.size = 256, .drop_last = true}};
    const int64_t delays[] = {1, 1, 2, 0};
    for (size_t i = 0; i < COUNT(variants); i++) {
        for (int64_t frames = 1; frames < 5; frames += 3) {
            const tg_var sound =
                tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), time_of(trace)));
            tg_output(trace, "imaginary", tg_stft(sound, &variants[i]).imaginary);
            assert_streams(giving(tg_log_mel(sound, &(tg_mel_options){variants[i]})), 160 * frames,
                           frames, delays[i]);
        }
    }
}

static void resampling_streams(void **state) {
    (void)state;
    static const int64_t rates[][2] = {{48000, 16000}, {44100, 16000}, {8000, 16000}};
    for (size_t i = 0; i < COUNT(rates); i++) {
        const tg_var sound =
            tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), time_of(trace)));
        const int64_t chunk = rates[i][0] / 100;
        const stream_pair pair =
            pair_of(giving(tg_resample(sound, rates[i][0], rates[i][1])), chunk);
        assert_true(streams_as_whole(pair, 2, 3 * chunk + 7));
        assert_true(streams_as_whole(pair, 1, 5));
    }
}

/* The zeros past the end become infinities here, which Winograd's tiles would spread. */
static void images_stream_along_either_side(void **state) {
    (void)state;
    for (int axis = 0; axis < 4; axis += axis ? 1 : 2) {
        tg_shape shape = TG_SHAPE(1, 32, 12, 12);
        shape.dims[axis] = time_of(trace);
        tg_var x = tg_log(tg_abs(tg_input(trace, "x", TG_F32, shape)));
        x = tg_convolve(tg_mul(x, tg_number(0.02)),
                        tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, 32, 32, 3, 3))), NULL);
        x = tg_max_pool(x, &(tg_pool_options){{3, 3}, {2, 2}, {1, 1}});
        assert_true(streams_as_whole(pair_of(giving(x), 12), 1, 31));
    }
}

static void junk_stays_out_of_the_tiles_of_a_line(void **state) {
    (void)state;
    for (int64_t taps = 3; taps <= 5; taps++) {
        tg_var x = tg_log(tg_abs(tg_input(trace, "x", TG_F32, TG_SHAPE(1, 128, time_of(trace)))));
        x = tg_convolve(tg_mul(x, tg_number(0.02)),
                        tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, 128, 128, taps))),
                        NULL);
        assert_true(streams_as_whole(pair_of(giving(x), 24), 1, 31));
    }
}

static void checkpointed(tg_trace *t, void *model, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = tg_gelu(tg_linear(tg_layer_norm(inputs[0], model, "norm", 1e-5), model, "linear"));
}

static tg_tree *text_model(void) {
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, &err);
    tg_tree_set(model, "embedding", tg_embedding_init(arena, &seed, 100, 8, NULL, &err), &err);
    tg_tree_set(model, "norm", tg_norm_init(arena, 8, NULL, &err), &err);
    tg_tree_set(model, "linear", tg_linear_init(arena, &seed, 8, 8, NULL, &err), &err);
    tg_tree_set(model, "lstm", tg_lstm_init(arena, &seed, 8, 8, NULL, &err), &err);
    tg_tree_set(model, "batch_norm", tg_batch_norm_init(arena, 8, NULL, &err), &err);
    tg_tree_set(model, "unread", tg_norm_init(arena, 8, NULL, &err), &err);
    tg_tree_set_training(model, "**", false, &err);
    return model;
}

static void layers_stream_and_their_weights_can_be_replaced(void **state) {
    (void)state;
    tg_tree *model = text_model();
    tg_use(trace, "model", model);
    const tg_var ids = tg_input(trace, "ids", TG_I64, TG_SHAPE(tg_batch(trace), time_of(trace)));
    const tg_var gain = tg_input(trace, "gain", TG_F32, TG_SHAPE(8));
    const tg_var extra = tg_input(trace, "extra", TG_F32, TG_SHAPE(time_of(trace), 8));
    /* Past the end, these ids would be out of range. */
    const tg_var known = tg_sub(ids, tg_cast(tg_mul(tg_equal(tg_index(extra, 1, 0), tg_number(0)),
                                                    tg_scalar(trace, TG_I64, 1000)),
                                             TG_I64));
    tg_var x = tg_add(tg_mul(tg_embedding(known, model, "embedding"), gain), extra);
    tg_checkpoint(checkpointed, model, &x, 1, &x, 1);
    x = tg_merge_heads(tg_rope(tg_split_heads(x, 2), tg_iota(trace, TG_I64, time_of(trace)), NULL));
    const tg_recurrence result = tg_lstm(tg_rms_norm(x, model, "norm", 1e-5), model, "lstm", NULL);
    tg_output(trace, "classes", tg_linear(result.cell, model, "linear"));
    tg_output(trace, "last", tg_div(tg_index(x, 1, -1), tg_dim_to_var(trace, time_of(trace))));
    tg_output(trace, "best", tg_top_k(tg_log_softmax(x, -1), 2, -1).values);
    x = tg_batch_norm(tg_swap_axes(result.outputs, 1, 2), model, "batch_norm", NULL);
    const tg_graph *graph = giving(x);
    const tg_graph *streamed = keep_graph(tg_stream(graph, "time", 3, NULL, &err));
    streamed = keep_graph(tg_graph_rebind(streamed, "model", model, &err));
    const stream_pair pair = pair_with(graph, streamed, 3);
    for (int64_t length = 0; length < 8; length++)
        assert_int_equal(streams_as_whole(pair, 2, length), length > 0);
}

static void assert_refused(tg_var y, const char *text) {
    assert_null(tg_stream(giving(y), "time", 4, NULL, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, text);
}

static void use_length(tg_trace *t, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)context;
    outputs[0] = tg_div(inputs[0], tg_dim_to_var(t, time_of(t)));
}

static void what_needs_the_whole_sequence_is_named(void **state) {
    (void)state;
    tg_scope_begin(trace, "pool");
    assert_refused(tg_sum(sequence(), TG_AXES(2)),
                   "sum in pool: cannot stream along time, as it needs the whole sequence: "
                   "f32[batch,4,time]");
    assert_refused(tg_softmax(sequence(), 2), "softmax: cannot");
    assert_refused(tg_sort(sequence(), 2, false).values, "sort: cannot");
    assert_refused(tg_flip(sequence(), 2), "slice: cannot stream along time, as it reverses");
    assert_refused(tg_take(sequence(), tg_iota(trace, TG_I64, TG_DIM(2)), 2), "take: cannot");
    const tg_var updates = tg_index(tg_index(sequence(), 0, 0), 0, 0);
    assert_refused(tg_scatter(tg_full(trace, TG_F32, TG_SHAPE(2), 0),
                              tg_cast(tg_less(updates, tg_number(0)), TG_I64), updates, 0),
                   "scatter: cannot");
    tg_var x = tg_expand_dims(tg_swap_axes(sequence(), 1, 2), 1);
    assert_refused(tg_attention(x, x, x, &(tg_attention_options){.causal = true}),
                   "attention: cannot");
    x = sequence();
    assert_refused(tg_matmul(tg_swap_axes(x, 1, 2), x), "matmul: cannot");
    x = sequence();
    assert_refused(tg_concat((tg_var[]){x, x}, 2, 2), "concat: cannot");
    x = sequence();
    assert_refused(tg_sub(x, tg_narrow(x, 2, TG_DIM(-1), TG_DIM(1))), "known only at the end");
    assert_refused(tg_div(sequence(), tg_dim_to_var(trace, time_of(trace))),
                   "known only at the end");
    assert_refused(tg_reshape(sequence(), TG_SHAPE(tg_batch(trace), time_of(trace), 4)),
                   "reshape: cannot");
    assert_refused(tg_flatten(sequence(), 1, 2), "y: this output cannot be put together");
    assert_refused(tg_slice(tg_flatten(sequence(), 1, 2), 1, 1, TG_END, 1),
                   "more than the sequence");
    assert_refused(tg_random_bits(tg_random_key(trace, 1), tg_var_shape(sequence())), "no rule");
    x = tg_transpose(sequence(), TG_ALL_AXES);
    tg_scan(use_length, NULL, &x, 1, &x, 1, NULL);
    assert_refused(x, "scan: cannot stream along time, as the sequence or its length is used");
    x = sequence();
    tg_require_at_most(trace, time_of(trace), TG_DIM(1500));
    assert_refused(x, "as it limits that");
    x = sequence();
    tg_assign(tg_state(trace, TG_F32, TG_SCALAR, "counter"), tg_scalar(trace, TG_F32, 1));
    assert_refused(x, "counter would be assigned for each chunk");

    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, &err);
    tg_tree_set(model, "rnn", tg_gru_init(arena, &seed, 4, 4, NULL, &err), &err);
    tg_tree_set(model, "rnn.weight_ih_l0_reverse",
                tg_buffer(arena, random_tensor(TG_VIEW(NULL, TG_F32, 12, 4)), &err), &err);
    tg_tree_set(model, "rnn.weight_hh_l0_reverse",
                tg_buffer(arena, random_tensor(TG_VIEW(NULL, TG_F32, 12, 4)), &err), &err);
    assert_refused(tg_gru(tg_swap_axes(sequence(), 1, 2), model, "rnn", NULL).outputs,
                   "in rnn: cannot stream along time, as it reverses");
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    tg_var x = convolve(sequence(), 3, (tg_convolution_options){{4}});
    const tg_graph *graph = giving(tg_max_pool(x, &(tg_pool_options){{3}}));
    assert_null(tg_stream(graph, "time", 30, NULL, &err));
    assert_error(&err, TG_ERROR_SHAPE, "a multiple of 12, such as 24 or 36, not 30");
    assert_null(tg_stream(graph, "frames", 12, NULL, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "no input has a size \"frames\"");
    assert_null(tg_stream(graph, "time", 0, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "a chunk from 1");
    assert_null(tg_stream(graph, NULL, 12, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "symbol is NULL");
    tg_stream_describe(graph, "y", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "not made by tg_stream");
    assert_false(tg_stream_continues(NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "runner is NULL");
    const stream_pair pair = pair_of(graph, 12);
    tg_stream_length(pair.streamed, "z", 1, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "it has \"y\"");
    tg_stream_output(pair.chunked, "y", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "no outputs until a run succeeds");
    assert_int_equal(tg_stream_length(pair.streamed, "y", 0, &err), 0);
}

/* y[i] = x[i + 1] + x[i] + its position, with a zero past the end; in chunks of 2. */
static const tg_graph *neighbour_sums(void) {
    const tg_var x = tg_input(trace, "x", TG_I64, TG_SHAPE(time_of(trace)));
    const tg_var next = tg_pad(tg_narrow(x, 0, TG_DIM(1), tg_dim_sub(time_of(trace), TG_DIM(1))), 0,
                               TG_DIM(0), TG_DIM(1), tg_number(0));
    const tg_graph *graph = giving(tg_add(tg_add(x, next), tg_iota(trace, TG_I64, time_of(trace))));
    return keep_graph(tg_stream(graph, "time", 2, &(tg_stream_options){"sums"}, &err));
}

static tg_view feed(tg_runner *runner, const tg_tree *stream, tg_view chunk) {
    tg_set_state(runner, "sums", stream, &err);
    tg_set_input(runner, "x", chunk, &err);
    tg_run(runner, &err);
    return tg_stream_output(runner, "y", &err);
}

static tg_visit_action zero_leaf(void *context, const char *path, const tg_leaf *leaf) {
    (void)context, (void)path;
    tg_tensor_write(leaf->tensor, tg_tensor_info(leaf->tensor), &err);
    return TG_CONTINUE;
}

static void streams_share_a_runner_and_a_refused_chunk_loses_nothing(void **state) {
    (void)state;
    const tg_graph *streamed = neighbour_sums();
    tg_runner *runner = runner_for(streamed);
    const tg_tree *a = tg_graph_make_state(arena, streamed, "sums", NULL, &err);
    const tg_tree *b = tg_graph_make_state(arena, streamed, "sums", NULL, &err);
    const tg_view nothing = TG_VIEW(NULL, TG_I64, 0);
    assert_values(feed(runner, a, INDICES(10, 20)), 0, 30);
    feed(runner, b, nothing);
    assert_error(&err, TG_ERROR_SHAPE, "the stream ended at a length of 0, but slice needs");
    assert_values(feed(runner, b, INDICES(1, 2)), 0, 3);
    feed(runner, a, INDICES(1, 2, 3));
    assert_error(&err, TG_ERROR_SHAPE, "time <= 2");
    tg_runner_cancel(runner);
    feed(runner, a, INDICES(30));
    assert_error(&err, TG_ERROR_CANCELLED, "cancelled");
    assert_values(feed(runner, a, INDICES(30)), 0, 51, 32);
    assert_false(tg_stream_continues(runner, &err));
    feed(runner, a, INDICES(40, 50));
    assert_error(&err, TG_ERROR_SHAPE, "ended at a length of 3, but more input followed");
    assert_int_equal(tg_view_count(feed(runner, a, nothing)), 0);
    assert_values(feed(runner, b, nothing), 0, 3);
    tg_visit(a, &(tg_visitor){.leaf = zero_leaf}, &err);
    assert_values(feed(runner, a, INDICES(5, 6)), 0, 11);
    assert_true(tg_stream_continues(runner, &err));
}

static void positions_are_64_bit(void **state) {
    (void)state;
    const tg_graph *streamed = neighbour_sums();
    tg_runner *runner = runner_for(streamed);
    const tg_tree *stream = tg_graph_make_state(arena, streamed, "sums", NULL, &err);
    const int64_t runs = (int64_t)1 << 60, length = 2 * runs;
    tg_tensor_write(tg_tree_tensor(stream, "runs", &err), tg_view_of(&runs, TG_I64, 0, NULL), &err);
    tg_tensor_write(tg_tree_tensor(stream, "length", &err), tg_view_of(&length, TG_I64, 0, NULL),
                    &err);
    feed(runner, stream, INDICES(10, 20));
    assert_same_bits(feed(runner, stream, INDICES(30)), INDICES(length + 51, length + 32));
    assert_false(tg_stream_continues(runner, &err));
}

static void a_long_sum_does_not_drift(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(time_of(trace)));
    const tg_var terms = tg_where(tg_less(tg_iota(trace, TG_I64, time_of(trace)), tg_number(1)),
                                  tg_number(1 << 24), tg_abs(x));
    assert_true(streams_as_whole(pair_of(giving(tg_cumsum(terms, 0)), 1), 1, 8000));
}

static void the_last_elements_are_held(void **state) {
    (void)state;
    for (int64_t chunk = 2; chunk <= 32; chunk *= 4) {
        const stream_pair pair = pair_of(giving(tg_slice(sequence(), 2, -20, TG_END, 1)), chunk);
        assert_true(streams_as_whole(pair, 1, 33));
        assert_true(streams_as_whole(pair, 2, 64));
    }
}

/* Only padding after the sequence itself may have a width that depends on the length. */
static void a_size_that_varies_is_checked_at_the_end(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(time_of(trace)));
    const tg_dim pairs = tg_dim_div(time_of(trace), TG_DIM(2));
    const tg_dim odd = tg_dim_sub(time_of(trace), tg_dim_mul(pairs, TG_DIM(2)));
    const tg_var ones =
        tg_pad(tg_narrow(x, 0, TG_DIM(0), TG_DIM(1)), 0, TG_DIM(0), odd, tg_number(1));
    const stream_pair pair = pair_of(giving(tg_add(x, tg_sum(ones, TG_ALL_AXES))), 2);
    assert_true(streams_as_whole(pair, 1, 4));
    tg_set_state(pair.chunked, "stream",
                 tg_graph_make_state(arena, pair.streamed, "stream", NULL, &err), &err);
    tg_set_input(pair.chunked, "x", random_values(TG_VIEW(NULL, TG_F32, 1)), &err);
    tg_run(pair.chunked, &err);
    assert_error(&err, TG_ERROR_SHAPE, "ended at a length of 1");
}

/* It has a rule of each kind. */
static tg_graph *recogniser(tg_allocator allocator, const tg_tree *model, tg_error *error) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), time_of(t)));
    x = tg_log_mel(x, &(tg_mel_options){{.size = 16, .hop = 4}, .bands = 8});
    x = tg_average_pool(tg_max_pool(x, &(tg_pool_options){{3}, {1}, {1}}),
                        &(tg_pool_options){{3}, {1}, {1}, .exclude_padding = true});
    x = tg_stop_gradient(tg_swap_axes(tg_sin(tg_cumsum(x, 2)), 1, 2));
    const tg_recurrence result = tg_lstm(x, model, "lstm", NULL);
    tg_output(t, "y", result.outputs);
    tg_output(t, "hidden", result.hidden);
    return tg_trace_finish(t, error);
}

static void make_stream(tg_allocator allocator, void *model, tg_error *error) {
    tg_graph *graph = recogniser(allocator, model, error);
    tg_graph_free(tg_stream(graph, "time", 8, NULL, error));
    tg_graph_free(graph);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(make_stream, text_model()) > 0);
}

static void a_saved_stream_is_the_same(void **state) {
    (void)state;
    const tg_graph *graph = keep_graph(recogniser((tg_allocator){0}, text_model(), &err));
    graph = keep_graph(tg_graph_with_metadata(
        graph, &(tg_metadata){"labels", (const char *[]){"speech"}, 1}, 1, &err));
    const tg_graph *streamed = keep_graph(tg_stream(graph, "time", 8, NULL, &err));
    const char *path = scratch_path("stream.tgraph");
    tg_graph_save(streamed, path, &err);
    const tg_graph *loaded = keep_graph(tg_graph_load(path, NULL, &err));
    assert_true(streams_as_whole(pair_with(graph, loaded, 8), 2, 61));
    assert_true(tg_graph_equal(streamed, loaded));
    assert_string_equal(tg_graph_metadata(loaded, "labels")->values[0], "speech");
}

static void chunks_allocate_nothing(void **state) {
    (void)state;
    static counting_allocator counter;
    tg_graph *graph = keep_graph(recogniser(allocator_of(&counter), text_model(), &err));
    const tg_graph *streamed = keep_graph(tg_stream(graph, "time", 8, NULL, &err));
    tg_runner *runner = runner_with(streamed, (tg_compile_options){.device = cpu(NULL, 1)});
    tg_set_state(runner, "stream",
                 tg_graph_make_state(arena, streamed, "stream", TG_SIZES({"batch", 1}), &err),
                 &err);
    tg_runner_reserve(runner, TG_SIZES({"batch", 1}, {"time", 8}), &err);
    tg_view chunk = random_values(TG_VIEW(NULL, TG_F32, 1, 8));
    const int64_t calls = counter.calls, length = 8 * 2000 + 3;
    int64_t fed = 0, frames = 0;
    do {
        chunk.shape[1] = length - fed < 8 ? length - fed : 8;
        fed += chunk.shape[1];
        run_on(runner, chunk);
        frames += tg_stream_output(runner, "y", &err).shape[1];
    } while (tg_stream_continues(runner, &err));
    assert_int_equal(frames, length / 4 + 1);
    assert_int_equal(counter.calls, calls);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(delays_are_the_least_possible),
        workbench_test(scatters_stream_across_their_axis),
        workbench_test(spectra_stream_with_their_reflected_ends),
        workbench_test(resampling_streams),
        workbench_test(images_stream_along_either_side),
        workbench_test(junk_stays_out_of_the_tiles_of_a_line),
        workbench_test(layers_stream_and_their_weights_can_be_replaced),
        workbench_test(what_needs_the_whole_sequence_is_named),
        workbench_test(bad_arguments_are_refused),
        workbench_test(streams_share_a_runner_and_a_refused_chunk_loses_nothing),
        workbench_test(positions_are_64_bit),
        workbench_test(a_long_sum_does_not_drift),
        workbench_test(a_size_that_varies_is_checked_at_the_end),
        workbench_test(the_last_elements_are_held),
        workbench_test(each_allocation_may_fail),
        workbench_test(a_saved_stream_is_the_same),
        workbench_test(chunks_allocate_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
