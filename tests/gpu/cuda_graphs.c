#include "gpu/cuda_graphs.h"

#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "support/shorthand.h"
#include "support/weights.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

tg_graph *finish_graph(tg_arena *arena, tg_trace *trace) {
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_arena_defer(arena, free_graph, graph, &err);
    assert_ok(&err);
    return graph;
}

tg_runner *start_runner(tg_arena *arena, const tg_graph *graph, tg_device *device,
                        tg_precision precision, tg_error *err) {
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){device, precision, !device}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_plan_free(plan);
    return tg_arena_defer(arena, free_runner, runner, err) ? runner : NULL;
}

int count_steps(const tg_runner *runner, const char *text) {
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    int found = 0;
    for (size_t i = 0; i < count; i++)
        found += strstr(steps[i].kernel, text) || strstr(steps[i].ops, text);
    return found;
}

tg_tree *random_layer(tg_arena *arena, uint64_t *seed, weight_format format, int64_t n, int64_t k) {
    if (format.mode)
        return random_quantized(arena, seed, (tg_quant){format.mode},
                                TG_VIEW(NULL, format.dtype, n, k));
    tg_error err = {0};
    const tg_view wide = random_view(arena, seed, TG_VIEW(NULL, TG_F32, n, k));
    const float scale = 3 / sqrtf((float)k);
    for (int64_t i = 0; i < n * k; i++)
        ((float *)wide.data)[i] *= scale;
    const tg_view values = TG_VIEW(tg_arena_alloc(arena, n * k * 4, &err), format.dtype, n, k);
    tg_view_copy(values, wide, &err);
    tg_tensor *dense = tg_tensor_constant(arena, values, &err);
    const tg_quant quant = {.bits = format.bits, .group_size = format.group_size};
    tg_tree *layer =
        format.bits ? tg_quantize_tensor(arena, dense, quant, &err) : tg_record(arena, &err);
    if (!format.bits)
        tg_tree_set(layer, "weight", tg_parameter(arena, dense, &err), &err);
    assert_ok(&err);
    return layer;
}

tg_graph *block_graph(tg_arena *arena, weight_format format, int64_t width, int64_t inner) {
    const int64_t narrow = width / 4 + 3;
    const struct {
        const char *name;
        int64_t n, k;
    } layers[] = {{"q", width, width},    {"k", narrow, width}, {"v", narrow, width},
                  {"gate", inner, width}, {"up", inner, width}, {"down", width, inner}};
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, NULL);
    for (size_t i = 0; i < COUNT(layers); i++)
        tg_tree_set(model, layers[i].name,
                    random_layer(arena, &seed, format, layers[i].n, layers[i].k), NULL);
    tg_trace *trace = tg_trace_new(NULL);
    tg_use(trace, "model", model);
    tg_var vectors[3];
    for (size_t i = 0; i < COUNT(vectors); i++)
        vectors[i] = tg_constant(trace, random_view(arena, &seed, TG_VIEW(NULL, TG_F32, width)));

    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), width));
    tg_var h = tg_normalize_rms(x, vectors[0], 1e-5);
    tg_output(trace, "q", tg_add(tg_linear(h, model, "q"), vectors[1]));
    tg_output(trace, "k", tg_linear(h, model, "k"));
    tg_output(trace, "v", tg_cast(tg_linear(h, model, "v"), TG_F16));
    h = tg_normalize_rms(x, vectors[2], 0.25);
    h = tg_mul(tg_silu(tg_linear(h, model, "gate")), tg_linear(h, model, "up"));
    tg_output(trace, "y", tg_add(tg_linear(h, model, "down"), x));
    return finish_graph(arena, trace);
}

static tg_tree *random_stack(tg_arena *arena, uint64_t *seed, weight_format format, tg_view info) {
    if (format.bits)
        return random_quantized(arena, seed, (tg_quant){format.mode}, info);
    tg_tree *layer = tg_record(arena, NULL);
    tg_tensor *values = tg_tensor_constant(arena, random_view(arena, seed, info), NULL);
    tg_tree_set(layer, "weight", tg_parameter(arena, values, NULL), NULL);
    return layer;
}

tg_graph *experts_graph(tg_arena *arena, weight_format format, int64_t n, int64_t k) {
    uint64_t seed = 1;
    tg_tree *layer = random_stack(arena, &seed, format, TG_VIEW(NULL, format.dtype, 5, n, k));
    tg_trace *trace = tg_trace_new(NULL);
    tg_use(trace, "experts", layer);
    const tg_weight weight = tg_weight_at(trace, layer, "");
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 3, k));
    const tg_var indices = tg_input(trace, "indices", TG_I64, TG_SHAPE(tg_batch(trace), 3));
    const tg_var first = tg_reshape(tg_slice(x, 1, 0, 1, 1), TG_SHAPE(tg_batch(trace), k));
    tg_output(trace, "shared", tg_project_gathered(first, weight, indices));
    tg_output(trace, "own", tg_project_gathered(x, weight, indices));
    return finish_graph(arena, trace);
}

static tg_var attend(tg_var all, tg_var positions, int layer, head_shape shape,
                     const tg_rope_options *rope) {
    tg_var parts[3];
    for (int64_t i = 0, start = 0; i < 3; i++) {
        const int64_t heads = i ? shape.kv_heads : shape.heads;
        parts[i] = tg_split_heads(tg_slice(all, 2, start, start + heads * shape.size, 1), heads);
        start += heads * shape.size;
    }
    const tg_cache_options cache = {.dtype = shape.dtype, .scale = 8 / sqrt(shape.size)};
    return tg_merge_heads(tg_cached_attention(tg_rope(parts[0], positions, rope),
                                              tg_rope(parts[1], positions, rope), parts[2],
                                              positions, layer, &cache));
}

tg_graph *attention_graph(tg_arena *arena, head_shape shape, const tg_rope_options *rope) {
    tg_trace *trace = tg_trace_new(NULL);
    const tg_dim batch = tg_batch(trace);
    const tg_dim tokens = tg_symbol(trace, "tokens");
    tg_var all = tg_input(trace, "qkv", TG_F32, TG_SHAPE(batch, tokens, qkv_width(shape)));
    const tg_var positions = tg_input(trace, "positions", TG_I32, TG_SHAPE(batch, tokens));
    const tg_var first = attend(all, positions, 0, shape, rope);
    all = tg_where(tg_less(tg_slice(first, 2, 0, 1, 1), tg_number(-1e30)), tg_number(0), all);
    tg_output(trace, "first", first);
    tg_output(trace, "second", attend(all, positions, 1, shape, rope));
    return finish_graph(arena, trace);
}

static tg_var every_elementwise_op(tg_var x, unsigned taken) {
    tg_var y = x;
    for (int id = TGI_WHERE + 1; id < TGI_ELEMENTWISE_COUNT; id++) {
        const tg_op *op = tgi_elementwise_op((tgi_elementwise_id)id);
        if (!(tgi_elementwise_traits((tgi_elementwise_id)id) & taken))
            continue;
        tg_var result;
        tg_apply(x.trace, op, NULL, (const tg_var[]){y, x}, op->min_inputs, &result, 1);
        y = tg_var_dtype(result) == TG_BOOL ? tg_where(result, x, y) : result;
    }
    return y;
}

tg_graph *shared_kernels_graph(tg_arena *arena) {
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, NULL);
    tg_tree_set(model, "a", random_layer(arena, &seed, (weight_format){TG_BF16, 4, 32}, 9, 32),
                NULL);
    tg_tree_set(model, "b", random_layer(arena, &seed, (weight_format){TG_F16}, 9, 9), NULL);
    tg_trace *trace = tg_trace_new(NULL);
    tg_use(trace, "model", model);
    const tg_dim rows = tg_batch(trace);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(1, 1, rows, 32));
    const tg_var ids = tg_input(trace, "ids", TG_I64, TG_SHAPE(1, rows));
    const tg_var vector = tg_input(trace, "vector", TG_F32, TG_SHAPE(32));
    const tg_var outputs[] = {
        every_elementwise_op(x, TGI_TAKES_FLOATS),
        every_elementwise_op(tg_cast(x, TG_F64), TGI_TAKES_FLOATS),
        every_elementwise_op(ids, TGI_TAKES_INTEGERS),
        tg_iota(trace, TG_I64, rows),
        tg_take(x, ids, 2),
        tg_sum(x, TG_AXES(2)),
        tg_argmax(x, 3),
        tg_softmax(x, 3),
        tg_normalize_rms(x, vector, 1e-5),
        tg_normalize_layer(x, vector, vector, 1e-5),
        tg_rope(x, ids, NULL),
        tg_embedding(ids, model, "a"),
        tg_linear(tg_embedding(ids, model, "b"), model, "b"),
        tg_matmul(x, tg_swap_axes(x, 2, 3)),
        tg_cached_attention(x, x, x, ids, 0, NULL),
        tg_attention(x, x, x, &(tg_attention_options){.mask = tg_less(ids, tg_number(3))}),
        tg_convolve(x, tg_input(trace, "filter", TG_F32, TG_SHAPE(16, 1, 1, 3)), NULL),
    };
    for (size_t i = 0; i < COUNT(outputs); i++) {
        char name[16];
        snprintf(name, sizeof name, "y%zu", i);
        tg_output(trace, name, outputs[i]);
    }
    return finish_graph(arena, trace);
}
