/*
 * The tuned CUDA kernels against the CPU's. It needs a GPU. An argument selects tests by pattern.
 *
 * With TGRAPH_TEST_GEMM set it tests that kernel, which users do not get. It has a process of its
 * own, since a kernel that faults fails all later work on the card.
 */
#include "gpu/cuda/driver.h"
#include "gpu/cuda_graphs.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static tg_device *cuda;
static char no_device[sizeof((tg_error){0}).message];
static char label[200];

/* Errors as a share of a row's norm: with f32 activations, 16-bit integers, and bf16 or tf32. */
static const double exact_error = 1e-5, integer_error = 2e-4, rounded_error = 2e-2;

static void need_device(void) {
    if (cuda)
        return;
    print_message("There is no GPU to test: %s\n", no_device);
    skip();
}

static tg_view as_f32(tg_arena *arena, tg_view view) {
    tg_error err = {0};
    const tg_view copy =
        tg_view_of(tg_arena_alloc(arena, tg_view_count(view) * sizeof(float), &err), TG_F32,
                   view.rank, view.shape);
    tg_view_copy(copy, view, &err);
    assert_ok(&err);
    return copy;
}

/* Each row is within `share` of its norm, and no element has more than 6 times its part of that. */
static void check_rows(tg_arena *arena, tg_view actual, tg_view expected, double share) {
    assert_int_equal(tg_view_count(actual), tg_view_count(expected));
    const int64_t n = expected.shape[expected.rank - 1];
    const float *got = as_f32(arena, actual).data;
    const float *wanted = as_f32(arena, expected).data;
    share = fmax(share, expected.dtype == TG_F16 ? 1e-3 : expected.dtype == TG_BF16 ? 8e-3 : 0);
    for (int64_t first = 0; first < tg_view_count(expected); first += n) {
        double norm = 0, error = 0, worst = 0;
        for (int64_t i = first; i < first + n; i++) {
            if (!isfinite(wanted[i]) && (isnan(wanted[i]) ? isnan(got[i]) : got[i] == wanted[i]))
                continue;
            const double difference = (double)got[i] - wanted[i];
            norm += (double)wanted[i] * wanted[i];
            error += difference * difference;
            worst = fmax(worst, fabs(difference));
        }
        if (!isfinite(error) || sqrt(error) > share * sqrt(norm) ||
            worst > 6 * share * sqrt(norm / (double)n))
            fail_msg("%s: row %lld of %lld values is off by %g of its norm, and at most %g", label,
                     (long long)(first / n), (long long)n, sqrt(error / norm), worst);
    }
}

typedef struct trial {
    const tg_graph *graph;
    tg_runner *tuned, *reference;
    double share;
    double last_share; /* if the last output's is larger */
} trial;

static trial start_trial(tg_arena *arena, const tg_graph *graph, tg_device *device,
                         tg_precision precision, double share) {
    tg_error err = {0};
    const trial self = {graph, start_runner(arena, graph, device, precision, &err),
                        start_runner(arena, graph, NULL, TG_PRECISION_EXACT, &err), share};
    assert_ok(&err);
    return self;
}

/* For sizes that are too much for the reference kernels, which the CPU's are tested against. */
static tg_runner *start_quick_reference(tg_arena *arena, const tg_graph *graph) {
    tg_error err = {0};
    tg_device *cpu = tg_device_new(NULL, &err);
    tg_runner *runner = start_runner(arena, graph, cpu, TG_PRECISION_EXACT, &err);
    tg_device_free(cpu);
    assert_ok(&err);
    return runner;
}

/* The device launches the first run, records the second and replays the third. */
static void compare(tg_arena *arena, const trial *self, const tg_view *inputs) {
    tg_error err = {0};
    for (int i = 0; i < tg_graph_input_count(self->graph); i++) {
        tg_set_input_at(self->tuned, i, inputs[i], &err);
        tg_set_input_at(self->reference, i, inputs[i], &err);
    }
    tg_run(self->reference, &err);
    tg_view first[4] = {0};
    for (int run = 0; run < 3; run++) {
        tg_run(self->tuned, &err);
        assert_ok(&err);
        for (int i = 0; i < tg_graph_output_count(self->graph); i++) {
            const tg_view actual = tg_get_output_at(self->tuned, i, &err);
            if (run) {
                assert_same_bits(as_f32(arena, actual), first[i]);
                continue;
            }
            first[i] = as_f32(arena, actual);
            check_rows(arena, actual, tg_get_output_at(self->reference, i, &err),
                       i + 1 < tg_graph_output_count(self->graph)
                           ? self->share
                           : fmax(self->share, self->last_share));
        }
    }
}

static tg_view random_floats(tg_arena *arena, tg_view info) {
    static uint64_t seed = 1;
    return random_view(arena, &seed, info);
}

/* With quantized weights. */
static int most_gemv_rows(const tg_device *device) {
    return tgi_cuda_of(device)->uses_gemm ? 8 : 32;
}

/* `row_counts` end with 0. */
static void check_block(tg_arena *arena, tg_device *device, weight_format format, int64_t width,
                        int64_t inner, tg_precision precision, const int *row_counts) {
    const bool rounds = precision == TG_PRECISION_FAST || (precision == TG_PRECISION_DEFAULT &&
                                                           (format.bits || format.dtype != TG_F32));
    trial self = start_trial(arena, block_graph(arena, format, width, inner), device, precision,
                             rounds ? rounded_error : exact_error);
    assert_int_equal(count_steps(self.tuned, "cuda project"), 3);
    assert_int_equal(count_steps(self.tuned, "rms_norm+"), 2);
    self.last_share = rounds ? rounded_error : 0; /* its x comes in bf16 */
    if (width > 1024)
        self.reference = start_quick_reference(arena, self.graph);
    for (const int *rows = row_counts; *rows; rows++) {
        snprintf(label, sizeof label, "%s, %s, %d bits in %d, %d x %d x %d, precision %d",
                 tg_quant_mode_name(format.mode), tg_dtype_name(format.dtype), format.bits,
                 format.group_size, *rows, (int)width, (int)inner, precision);
        if (rounds && format.bits && format.mode != TG_QUANT_MXFP8)
            self.share = *rows <= most_gemv_rows(device) ? integer_error : rounded_error;
        const tg_view x = random_floats(arena, TG_VIEW(NULL, TG_F32, *rows, width));
        compare(arena, &self, &x);
    }
    tg_arena_reset(arena);
}

static const int every_path[] = {1, 2, 7, 8, 9, 16, 19, 32, 33, 65, 131, 1, 0};

static void dense_blocks_match(void **state) {
    need_device();
    static const tg_dtype dtypes[] = {TG_BF16, TG_F16, TG_F32};
    for (size_t i = 0; i < COUNT(dtypes); i++)
        for (tg_precision precision = 0; precision <= TG_PRECISION_FAST; precision++)
            check_block(*state, cuda, (weight_format){dtypes[i]}, 200, 1096, precision, every_path);
}

static void quantized_blocks_match(void **state) {
    need_device();
    static const weight_format formats[] = {{TG_BF16, 4, 64}, {TG_F16, 4, 32},   {TG_F32, 4, 128},
                                            {TG_F16, 8, 64},  {TG_BF16, 8, 128}, {TG_BF16, 6, 64},
                                            {TG_F16, 5, 32},  {TG_BF16, 3, 64},  {TG_F32, 2, 32}};
    for (size_t i = 0; i < COUNT(formats); i++)
        check_block(*state, cuda, formats[i], 3LL * formats[i].group_size, 1152,
                    TG_PRECISION_DEFAULT, every_path);
}

static void quantized_blocks_match_exactly(void **state) {
    need_device();
    static const weight_format formats[] = {{TG_BF16, 4, 64}, {TG_F16, 8, 32}, {TG_F32, 5, 128}};
    for (size_t i = 0; i < COUNT(formats); i++)
        check_block(*state, cuda, formats[i], 3LL * formats[i].group_size, 1152, TG_PRECISION_EXACT,
                    every_path);
}

static void check_modes(tg_arena *arena, tg_quant_mode first, tg_quant_mode last,
                        tg_precision precision) {
    need_device();
    for (tg_quant_mode mode = first; mode <= last; mode++) {
        const bool is_ragged = mode < TG_QUANT_Q2_K;
        check_block(arena, cuda, format_of_mode(mode), is_ragged ? 288 : 256,
                    is_ragged ? 1312 : 1280, precision, every_path);
    }
}

static void float_formats_match(void **state) {
    check_modes(*state, TG_QUANT_MXFP4, TG_QUANT_NVFP4, TG_PRECISION_DEFAULT);
}

static void gguf_formats_match(void **state) {
    check_modes(*state, TG_QUANT_Q4_0, TG_QUANT_Q8_0, TG_PRECISION_DEFAULT);
}

static void k_formats_match(void **state) {
    check_modes(*state, TG_QUANT_Q2_K, TG_QUANT_Q6_K, TG_PRECISION_DEFAULT);
}

static void other_formats_match_exactly(void **state) {
    check_modes(*state, TG_QUANT_MXFP8, TG_QUANT_NVFP4, TG_PRECISION_EXACT);
    check_modes(*state, TG_QUANT_Q2_K, TG_QUANT_Q3_K, TG_PRECISION_EXACT);
}

/* `row_counts` end with 0. */
static void check_layers(tg_arena *arena, const int *row_counts) {
    need_device();
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++) {
        const weight_format format = mode ? format_of_mode(mode) : (weight_format){TG_BF16, 3, 128};
        tg_tree *layer = random_layer(arena, &(uint64_t){1}, format, 27, 512);
        tg_trace *trace = tg_trace_new(NULL);
        tg_use(trace, "layer", layer);
        const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 512));
        tg_output(trace, "y", tg_linear(x, layer, ""));
        trial self = start_trial(arena, finish_graph(arena, trace), cuda, 0, 0);
        for (const int *rows = row_counts; *rows; rows++) {
            snprintf(label, sizeof label, "%s, %d rows", tg_quant_mode_name(mode), *rows);
            self.share = *rows > most_gemv_rows(cuda) || mode == TG_QUANT_MXFP8 ? rounded_error
                                                                                : integer_error;
            const tg_view input = random_floats(arena, TG_VIEW(NULL, TG_F32, *rows, 512));
            compare(arena, &self, &input);
        }
    }
}

static void small_layers_match_in_every_format(void **state) {
    check_layers(*state, (const int[]){1, 9, 0});
}

static void prompts_match_in_every_format(void **state) {
    check_layers(*state, (const int[]){35, 0});
}

static void small_gathered_projections_match(void **state) {
    need_device();
    const struct {
        weight_format format;
        double share;
    } cases[] = {{{TG_F32}, exact_error},
                 {{TG_BF16}, rounded_error},
                 {format_of_mode(TG_QUANT_MXFP4), integer_error},
                 {format_of_mode(TG_QUANT_Q4_K), integer_error}};
    static const int64_t indices[] = {4, 0, -1, 2, 2, -5, 1, 3, 0, 5, 0, 0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const trial self = start_trial(*state, experts_graph(*state, cases[i].format, 43, 768),
                                       cuda, 0, cases[i].share);
        assert_int_equal(count_steps(self.tuned, "cuda gathered"), 2);
        for (int rows = 1; rows <= 3; rows += 2) {
            snprintf(label, sizeof label, "format %zu, %d rows", i, rows);
            compare(*state, &self,
                    (const tg_view[]){random_floats(*state, TG_VIEW(NULL, TG_F32, rows, 3, 768)),
                                      TG_VIEW(indices, TG_I64, rows, 3)});
        }
        tg_error err = {0};
        tg_set_input(self.tuned, "indices", TG_VIEW(indices + 3, TG_I64, 3, 3), &err);
        tg_run(self.tuned, &err);
        assert_error(&err, TG_ERROR_INDEX, "5");
    }
}

static void blocks_of_a_models_size_match(void **state) {
    need_device();
    static const int row_counts[] = {1, 3, 8, 13, 24, 512, 0};
    check_block(*state, cuda, (weight_format){TG_BF16}, 2048, 8192, 0, row_counts);
    check_block(*state, cuda, (weight_format){TG_BF16, 4, 64}, 2048, 8192, 0, row_counts);
    check_block(*state, cuda, (weight_format){TG_F16, 6, 64}, 1088, 17984, 0, row_counts);
}

static void blocks_match_without_cublaslt(void **state) {
    need_device();
    tg_device *device = tg_device_new(&(tg_device_options){.name = "cuda"}, NULL);
    assert_non_null(device);
    tgi_cuda_of(device)->has_tried_lt = true;
    check_block(*state, device, (weight_format){TG_BF16}, 200, 1096, 0, every_path);
    check_block(*state, device, (weight_format){TG_BF16, 4, 64}, 192, 1152, 0, every_path);
    assert_null(tgi_cuda_of(device)->lt_handle);
    tg_device_free(device);
}

/* For a race checker: small, and clear of cuBLASLt, in whose kernels it reports hazards. */
static void small_blocks_match(void **state) {
    need_device();
    static const int row_counts[] = {1, 3, 8, 0};
    check_block(*state, cuda, (weight_format){TG_BF16}, 40, 4104, 0, row_counts);
    check_block(*state, cuda, (weight_format){TG_BF16, 4, 64}, 64, 576, 0, row_counts);
    if (tgi_cuda_of(cuda)->uses_gemm)
        check_block(*state, cuda, format_of_mode(TG_QUANT_Q5_K), 256, 4352, 0,
                    (const int[]){2, 9, 40, 130, 0});
}

/* The rows of x start off the 16-byte grid. */
static void wild_rows_keep_to_themselves(void **state) {
    need_device();
    static const weight_format formats[] = {{TG_F16}, {TG_BF16}, {TG_F16, 4, 64}};
    for (size_t i = 0; i < COUNT(formats); i++) {
        tg_tree *layer = random_layer(*state, &(uint64_t){1}, formats[i], 99, 128);
        tg_trace *trace = tg_trace_new(NULL);
        tg_use(trace, "layer", layer);
        const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 131));
        tg_output(trace, "y", tg_linear(tg_slice(x, 1, 1, 129, 1), layer, ""));
        const trial self = start_trial(*state, finish_graph(*state, trace), cuda, 0, rounded_error);
        for (int rows = 6; rows < 100; rows += 60) {
            snprintf(label, sizeof label, "format %zu, %d rows", i, rows);
            const tg_view input = random_floats(*state, TG_VIEW(NULL, TG_F32, rows, 131));
            float(*values)[131] = input.data;
            for (int j = 0; j < 131; j++)
                values[1][j] *= 1e12F, values[2][j] *= 1e-12F, values[3][j] = 0;
            values[4][77] = NAN;
            compare(*state, &self, &input);
        }
    }
}

static void weights_may_come_from_an_earlier_step(void **state) {
    need_device();
    tg_trace *trace = tg_trace_new(NULL);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 1024));
    const tg_var weight = tg_tanh(tg_input(trace, "weight", TG_F32, TG_SHAPE(1000, 1024)));
    tg_output(trace, "y", tg_project(x, (tg_weight){weight}));
    const trial self = start_trial(*state, finish_graph(*state, trace), cuda, 0, exact_error);
    assert_int_equal(count_steps(self.tuned, "cuda project"), 1);
    for (int rows = 1; rows < 20; rows *= 3) {
        snprintf(label, sizeof label, "%d rows", rows);
        const tg_view inputs[] = {random_floats(*state, TG_VIEW(NULL, TG_F32, rows, 1024)),
                                  random_floats(*state, TG_VIEW(NULL, TG_F32, 1000, 1024))};
        compare(*state, &self, inputs);
    }
}

static void equal_weights_are_multiplied_in_pairs(void **state) {
    need_device();
    static const char *const names[] = {"a", "b", "c", "d"};
    uint64_t seed = 1;
    tg_tree *model = tg_record(*state, NULL);
    for (size_t i = 0; i < COUNT(names); i++)
        tg_tree_set(model, names[i], random_layer(*state, &seed, (weight_format){TG_F32}, 77, 72),
                    NULL);
    /* The second graph finds the weights on the device in the opposite order. */
    for (size_t flip = 0; flip < 2; flip++) {
        tg_trace *trace = tg_trace_new(NULL);
        tg_use(trace, "model", model);
        const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(21, 72));
        for (size_t i = 0; i < COUNT(names); i++)
            tg_output(trace, names[i], tg_linear(x, model, names[i ^ flip]));
        const trial self = start_trial(*state, finish_graph(*state, trace), cuda, 0, exact_error);
        assert_int_equal(count_steps(self.tuned, "cuda project"), 1);
        snprintf(label, sizeof label, "order %zu", flip);
        const tg_view input = random_floats(*state, TG_VIEW(NULL, TG_F32, 21, 72));
        compare(*state, &self, &input);
    }
}

static void matmuls_match_in_each_layout(void **state) {
    need_device();
    tg_trace *trace = tg_trace_new(NULL);
    const tg_var a = tg_input(trace, "a", TG_F32, TG_SHAPE(2, 3, 75, 61));
    const tg_var b = tg_input(trace, "b", TG_F32, TG_SHAPE(2, 3, 75, 90));
    const tg_var across = tg_swap_axes(a, 2, 3);
    tg_output(trace, "a'b", tg_matmul(across, b));
    tg_output(trace, "aa'", tg_matmul(a, across));
    tg_output(trace, "sliced", tg_matmul(tg_slice(b, 3, 1, 76, 1), b));
    tg_output(trace, "flipped", tg_matmul(tg_flip(across, 2), tg_flip(b, 0)));
    const trial self = start_trial(*state, finish_graph(*state, trace), cuda, 0, exact_error);
    assert_int_equal(count_steps(self.tuned, "cuda matmul"), 4);
    compare(*state, &self,
            (const tg_view[]){random_floats(*state, TG_VIEW(NULL, TG_F32, 2, 3, 75, 61)),
                              random_floats(*state, TG_VIEW(NULL, TG_F32, 2, 3, 75, 90))});
}

typedef struct conversation {
    trial both;
    head_shape shape;
    int batch;
    tg_tree *caches[2];
} conversation;

static const char *const cache_paths[] = {"0.keys", "0.values", "1.keys", "1.values"};

static tg_tensor *cache_part(const conversation *self, int which, size_t part) {
    return tg_tree_tensor(self->caches[which], cache_paths[part], NULL);
}

static conversation start_conversation(tg_arena *arena, head_shape shape, int batch, int capacity,
                                       const tg_rope_options *rope) {
    const tg_graph *graph = attention_graph(arena, shape, rope);
    /* The last bit of a sine can send a key to the neighbouring 16-bit value. */
    conversation self = {start_trial(arena, graph, cuda, 0, shape.dtype == TG_F16 ? 1e-3 : 8e-3),
                         shape, batch};
    assert_int_equal(count_steps(self.both.tuned, "cuda attention"), 2);
    assert_true(count_steps(self.both.tuned, "cuda place"));
    tg_error err = {0};
    for (int i = 0; i < 2; i++) {
        self.caches[i] = tg_graph_make_state(
            arena, graph, "cache", TG_SIZES({"batch", batch}, {"capacity", capacity}), &err);
        for (size_t part = 0; part < COUNT(cache_paths); part++) {
            tg_tensor *tensor = cache_part(&self, i, part);
            tg_tensor_write(tensor, random_view(arena, &(uint64_t){part}, tg_tensor_info(tensor)),
                            &err);
        }
        tg_set_state(i ? self.both.reference : self.both.tuned, "cache", self.caches[i], &err);
    }
    assert_ok(&err);
    return self;
}

/* Each row of the batch starts at half the position of the one before. */
static void make_turn(tg_arena *arena, const conversation *self, int start, int tokens,
                      tg_view inputs[2]) {
    const head_shape shape = self->shape;
    snprintf(label, sizeof label, "%s, %d/%d heads of %d, %d x %d tokens from %d",
             tg_dtype_name(shape.dtype), shape.heads, shape.kv_heads, shape.size, self->batch,
             tokens, start);
    inputs[0] = random_floats(arena, TG_VIEW(NULL, TG_F32, self->batch, tokens, qkv_width(shape)));
    inputs[1] = random_floats(arena, TG_VIEW(NULL, TG_I32, self->batch, tokens));
    for (int i = 0; i < self->batch * tokens; i++)
        ((int32_t *)inputs[1].data)[i] = (start >> i / tokens) + i % tokens;
}

static void check_caches(tg_arena *arena, const conversation *self) {
    for (size_t part = 0; part < COUNT(cache_paths); part++)
        check_rows(arena, tg_tensor_view(cache_part(self, 0, part), NULL),
                   tg_tensor_view(cache_part(self, 1, part), NULL), 0);
}

/* Each turn is a start and a count of tokens. */
static void take_turns(tg_arena *arena, const conversation *self, const int (*turns)[2],
                       size_t count) {
    for (size_t i = 0; i < count; i++) {
        tg_view inputs[2];
        make_turn(arena, self, turns[i][0], turns[i][1], inputs);
        compare(arena, &self->both, inputs);
    }
    check_caches(arena, self);
}

static void cached_attention_matches(void **state) {
    need_device();
    static const struct {
        head_shape shape;
        int batch;
        tg_rope_options rope;
    } cases[] = {{{TG_F16, 8, 2, 64}, 1},
                 {{TG_BF16, 3, 1, 128}, 2, {.interleaved = true}},
                 {{TG_F16, 2, 2, 80}, 3, {.dims = 32}},
                 {{TG_BF16, 7, 1, 128}, 1},
                 {{TG_F16, 4, 2, 32}, 3},
                 {{TG_F16, 3, 3, 48}, 1},
                 {{TG_F16, 20, 1, 16}, 1}};
    static const int turns[][2] = {{0, 1},   {0, 70},  {70, 1},  {127, 2},  {255, 1},
                                   {256, 1}, {250, 9}, {690, 4}, {660, 40}, {699, 1}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const conversation self =
            start_conversation(*state, cases[i].shape, cases[i].batch, 700, &cases[i].rope);
        take_turns(*state, &self, turns, COUNT(turns));
        tg_arena_reset(*state);
    }
}

static void small_caches_match(void **state) {
    need_device();
    const conversation self =
        start_conversation(*state, (head_shape){TG_F16, 2, 1, 64}, 1, 400, NULL);
    static const int turns[][2] = {{5, 1}, {399, 1}, {380, 10}};
    take_turns(*state, &self, turns, COUNT(turns));
}

static void long_caches_match(void **state) {
    need_device();
    conversation self = start_conversation(*state, (head_shape){TG_F16, 32, 8, 64}, 1, 9001, NULL);
    self.both.reference = start_quick_reference(*state, self.both.graph);
    assert_true(tg_set_state(self.both.reference, "cache", self.caches[1], NULL));
    static const int turns[][2] = {{9000, 1}, {4100, 1}, {3, 1}, {8000, 5}, {0, 300}};
    take_turns(*state, &self, turns, COUNT(turns));
}

static void queries_ignore_what_they_do_not_see(void **state) {
    need_device();
    const conversation self =
        start_conversation(*state, (head_shape){TG_F16, 8, 2, 64}, 1, 300, NULL);
    tg_view inputs[2];
    enum { KEY = 8 * 64, VALUE = 10 * 64, WIDTH = 12 * 64 };
    for (int tokens = 4; tokens < 50; tokens *= 10) {
        make_turn(*state, &self, 250, tokens, inputs);
        float(*rows)[WIDTH] = inputs[0].data;
        rows[0][9] = 1e6F; /* too large for f16 */
        rows[1][VALUE + 5] = INFINITY;
        rows[2][VALUE + 6] = NAN;
        rows[3][KEY + 70] = NAN;
        compare(*state, &self.both, inputs);
    }
    for (int start = 249; start < 260; start += 2) {
        make_turn(*state, &self, start, 1, inputs);
        compare(*state, &self.both, inputs);
    }
}

static void check_refusal(tg_arena *arena, const conversation *self, int start, int tokens,
                          const char *message) {
    tg_view inputs[2];
    make_turn(arena, self, start, tokens, inputs);
    tg_error err = {0};
    for (int run = 0; run < 3; run++) {
        for (int i = 0; i < 2; i++)
            tg_set_input_at(self->both.tuned, i, inputs[i], &err);
        tg_run(self->both.tuned, &err);
        assert_error(&err, TG_ERROR_INDEX, message);
    }
    check_caches(arena, self);
}

static void appends_are_ordered_and_checked(void **state) {
    need_device();
    for (int batch = 1; batch <= 2; batch++) {
        const conversation self =
            start_conversation(*state, (head_shape){TG_F16, 8, 2, 64}, batch, 40, NULL);
        tg_view inputs[2];
        make_turn(*state, &self, 10, 6, inputs);
        int32_t *positions = inputs[1].data;
        positions[4] = positions[1] = positions[0];
        compare(*state, &self.both, inputs);
        check_refusal(*state, &self, 35, 6, "position 40 is outside a cache of capacity 40");
        check_refusal(*state, &self, 40, 1, "position 40 is outside");
        check_refusal(*state, &self, -1, 1, "position -1 is outside");
        make_turn(*state, &self, 39, 1, inputs);
        compare(*state, &self.both, inputs);
    }
}

/* The keys start off the 16-byte grid, and the first queries of the causal one see none. */
static void attention_matches_without_a_cache(void **state) {
    need_device();
    tg_trace *trace = tg_trace_new(NULL);
    const tg_var q = tg_input(trace, "q", TG_F32, TG_SHAPE(2, 4, tg_symbol(trace, "tokens"), 64));
    const tg_var both =
        tg_input(trace, "kv", TG_F16, TG_SHAPE(2, 2, tg_symbol(trace, "keys"), 131));
    const tg_var k = tg_slice(both, 3, 1, 65, 1);
    const tg_var v = tg_slice(both, 3, 66, 130, 1);
    tg_output(trace, "all", tg_attention(q, k, v, NULL));
    tg_output(trace, "causal", tg_attention(q, k, v, &(tg_attention_options){.causal = true}));
    const trial self = start_trial(*state, finish_graph(*state, trace), cuda, 0, exact_error);
    assert_int_equal(count_steps(self.tuned, "cuda attention"), 2);
    static const int sizes[][2] = {{3, 300}, {70, 50}, {2, 0}};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        snprintf(label, sizeof label, "%d tokens, %d keys", sizes[i][0], sizes[i][1]);
        compare(*state, &self,
                (const tg_view[]){
                    random_floats(*state, TG_VIEW(NULL, TG_F32, 2, 4, sizes[i][0], 64)),
                    random_floats(*state, TG_VIEW(NULL, TG_F16, 2, 2, sizes[i][1], 131))});
    }
}

typedef struct worker {
    const tg_graph *graph;
    tg_view x, y;
    tg_error err;
} worker;

static void *work(void *context) {
    worker *self = context;
    for (int round = 0; round < 5; round++) {
        tg_arena *arena = tg_arena_new(NULL, &self->err);
        tg_runner *runner = start_runner(arena, self->graph, cuda, 0, &self->err);
        tg_set_input(runner, "x", self->x, &self->err);
        tg_set_output(runner, "y", self->y, &self->err);
        for (int run = 0; run < 20; run++)
            tg_run(runner, &self->err);
        tg_arena_free(arena);
    }
    return NULL;
}

static void threads_share_a_device(void **state) {
    need_device();
    const tg_graph *graph = block_graph(*state, (weight_format){TG_BF16}, 200, 1096);
    worker workers[4];
    pthread_t threads[COUNT(workers)];
    for (size_t i = 0; i < COUNT(workers); i++) {
        const tg_view info = TG_VIEW(NULL, TG_F32, 1 + 7 * (int64_t)i, 200);
        workers[i] = (worker){graph, random_floats(*state, info), random_floats(*state, info)};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < COUNT(workers); i++)
        pthread_join(threads[i], NULL);
    const trial self = start_trial(*state, graph, cuda, 0, rounded_error);
    for (size_t i = 0; i < COUNT(workers); i++) {
        assert_ok(&workers[i].err);
        compare(*state, &self, &workers[i].x);
        assert_same_bits(workers[i].y, tg_get_output(self.tuned, "y", NULL));
    }
}

/* The stream is still busy filling the input when the run begins. */
static void a_run_waits_for_the_callers_stream(void **state) {
    need_device();
    enum { BUSY_BYTES = 256 << 20 };
    const tgi_cuda *driver = tgi_cuda_of(cuda);
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    tg_output(trace, "y", tg_cast(tg_input(trace, "x", TG_U8, TG_SHAPE(1)), TG_I32));
    tg_runner *runner = start_runner(*state, finish_graph(*state, trace), cuda, 0, &err);
    void *busy = tg_device_alloc(*state, cuda, BUSY_BYTES, &err);
    tg_set_device_input(runner, "x", TG_VIEW(busy, TG_U8, 1), &err);
    tgi_cu_stream streams[2] = {NULL};
    assert_true(tgi_cuda_enter(driver, &err));
    assert_false(driver->cu.open_stream(&streams[1], TGI_CU_STREAM_NON_BLOCKING));
    for (int turn = 0; turn < 6; turn++) {
        tg_set_device_stream(runner, streams[turn % 2], &err);
        for (int i = 50; i >= 0; i--)
            assert_false(
                driver->cu.fill(tgi_address_of(busy), turn + i, BUSY_BYTES, streams[turn % 2]));
        tg_run(runner, &err);
        const tg_view y = tg_get_output(runner, "y", &err);
        assert_ok(&err);
        assert_int_equal(*(const int32_t *)y.data, turn);
    }
    driver->cu.close_stream(streams[1]);
    tgi_cuda_leave(driver);
}

static void running_out_of_device_memory_is_an_error(void **state) {
    need_device();
    const trial self = start_trial(*state, block_graph(*state, (weight_format){TG_BF16}, 200, 1096),
                                   cuda, 0, rounded_error);
    tg_error err = {0};
    tg_runner_reserve(self.tuned, TG_SIZES({"batch", 1 << 30}), &err);
    assert_error(&err, TG_ERROR_MEMORY, "out of memory on the device");
    const tg_view x = random_floats(*state, TG_VIEW(NULL, TG_F32, 3, 200));
    compare(*state, &self, &x);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        arena_test(dense_blocks_match),
        arena_test(quantized_blocks_match),
        arena_test(quantized_blocks_match_exactly),
        arena_test(float_formats_match),
        arena_test(gguf_formats_match),
        arena_test(k_formats_match),
        arena_test(other_formats_match_exactly),
        arena_test(small_layers_match_in_every_format),
        arena_test(prompts_match_in_every_format),
        arena_test(small_gathered_projections_match),
        arena_test(blocks_of_a_models_size_match),
        arena_test(blocks_match_without_cublaslt),
        arena_test(small_blocks_match),
        arena_test(wild_rows_keep_to_themselves),
        arena_test(weights_may_come_from_an_earlier_step),
        arena_test(equal_weights_are_multiplied_in_pairs),
        arena_test(matmuls_match_in_each_layout),
        arena_test(cached_attention_matches),
        arena_test(small_caches_match),
        arena_test(long_caches_match),
        arena_test(queries_ignore_what_they_do_not_see),
        arena_test(appends_are_ordered_and_checked),
        arena_test(attention_matches_without_a_cache),
        arena_test(threads_share_a_device),
        arena_test(a_run_waits_for_the_callers_stream),
        arena_test(running_out_of_device_memory_is_an_error),
    };
    const struct CMUnitTest tests_of_gemm[] = {
        arena_test(quantized_blocks_match),
        arena_test(float_formats_match),
        arena_test(gguf_formats_match),
        arena_test(k_formats_match),
        arena_test(small_layers_match_in_every_format),
        arena_test(blocks_of_a_models_size_match),
        arena_test(small_blocks_match),
        arena_test(wild_rows_keep_to_themselves),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const char *chosen = getenv("TGRAPH_TEST_DEVICE");
    const bool is_required = chosen && !strncmp(chosen, "cuda", 4);
    tg_error err = {0};
    cuda = tg_device_new(&(tg_device_options){.name = is_required ? chosen : "cuda"}, &err);
    snprintf(no_device, sizeof no_device, "%s", err.message);
    if (!cuda && (is_required || err.code != TG_ERROR_DEVICE)) {
        print_error("%s\n", err.message);
        return 1;
    }
    const bool wants_gemm = getenv("TGRAPH_TEST_GEMM");
    if (cuda && wants_gemm && !tgi_cuda_of(cuda)->has_warpgroups) {
        snprintf(no_device, sizeof no_device, "gemm needs sm_90");
        tg_device_free(cuda);
        cuda = NULL;
    }
    if (cuda)
        tgi_cuda_of(cuda)->uses_gemm = wants_gemm;
    const int failures = wants_gemm ? cmocka_run_group_tests(tests_of_gemm, NULL, NULL)
                                    : cmocka_run_group_tests(tests, NULL, NULL);
    tg_device_free(cuda);
    return failures;
}
