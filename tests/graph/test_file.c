/* Graph files. `test_graph_file PATH` writes the sample of the current format version. */
#include "base/json.h"
#include "graph/trace.h"
#include "graph/workbench.h"
#include "support/reload.h"

#include <math.h>
#include <string.h>

static bool scale(const tg_kernel_call *call, tg_error *error) {
    (void)error;
    for (int64_t i = 0; i < tg_view_count(call->inputs[0]); i++)
        ((float *)call->outputs[0].data)[i] =
            ((const float *)call->inputs[0].data)[i] * (float)call->attrs[0].real;
    return true;
}

static const tg_attr_spec scale_attrs[] = {{"by", TG_ATTR_FLOAT}, {"note", TG_ATTR_STRING}};
static const tg_op scale_op = {"scale", scale_attrs, 2, 1, 1, 0, infer_like_input, scale};
static const tg_attr_spec holder_attrs[] = {{"by", TG_ATTR_FLOAT}, {"held", TG_ATTR_GRAPH}};
static const tg_op holder_op = {"holder", holder_attrs, 2, 1, 1, 0, infer_like_input, scale};
static const tg_op *const custom_ops[] = {&holder_op, &scale_op};
static const tg_graph_load_options with_ops = {.ops = custom_ops, .op_count = 2};

static tg_var scaled(tg_var x, double by) {
    tg_apply(x.trace, &scale_op, (tg_attr[]){{.real = by}, {.string = "\xff\"\n"}}, &x, 1, &x, 1);
    return x;
}

static tg_tensor *ramp(tg_arena *owner, int64_t rows, tg_error *error) {
    float values[4 * 32];
    for (size_t i = 0; i < COUNT(values); i++)
        values[i] = (float)(i % 16);
    return tg_tensor_constant(owner, TG_VIEW(values, TG_F32, rows, 32), error);
}

static void add_half(tg_trace *t, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = tg_add(inputs[0], tg_mul(inputs[1], *(const tg_var *)context));
}

/* It has one of everything that a file can hold. Keep it as it is: the samples were made of it. */
static tg_graph *everything(tg_arena *owner, tg_allocator allocator, tg_error *error) {
    tg_tree *model = tg_record(owner, error);
    tg_tensor *table = ramp(owner, 4, error);
    tg_tree_set(model, "embed.weight", tg_parameter(owner, table, error), error);
    tg_tree_set(model, "head.weight", tg_parameter(owner, table, error), error);
    tg_tree_set(model, "small",
                tg_quantize_tensor(owner, ramp(owner, 2, error), (tg_quant){0, 4, 32}, error),
                error);
    tg_tree_set(model, "unread", tg_parameter(owner, ramp(owner, 1, error), error), error);
    tg_tensor *runs = tg_tensor_mutable(owner, FLOATS(7), error);
    tg_tree_set(model, "runs", tg_buffer(owner, runs, error), error);

    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    tg_use(t, "model", model);
    const tg_dim tokens = tg_symbol(t, "2*\"tokens\"\xc3");
    const tg_var ids = tg_input(t, "ids", TG_I64, TG_SHAPE(tokens));
    const tg_var gain = tg_input(t, "gain", TG_F32, TG_SHAPE(1));
    tg_require_at_most(t, tokens, tg_dim_of(5));
    const tg_var x = tg_embedding(ids, model, "embed");
    tg_output(t, "head", tg_mul(tg_linear(x, model, "head"), gain));
    tg_scope_begin(t, "a scope");
    tg_output(t, "small", scaled(tg_linear(x, model, "small"), 0.5));
    tg_scope_end(t);
    const tg_dim odd =
        tg_dim_max(tg_dim_div(tokens, tg_dim_of(2)), tg_dim_min(tokens, tg_dim_of(1)));
    tg_output(t, "iota", tg_iota(t, TG_I32, tg_dim_add(tg_dim_mul(odd, tokens), tg_dim_of(1))));
    tg_var half = tg_scalar(t, TG_F32, 0.5);
    const tg_var seen = tg_state(t, TG_F32, TG_SCALAR, "state.seen");
    tg_var sum = tg_none();
    tg_scan(add_half, &half, (tg_var[]){seen, tg_cast(ids, TG_F32)}, 2, &sum, 1,
            &(tg_scan_options){.carries = 1});
    tg_assign(seen, sum);
    tg_assign(tg_param(t, runs), tg_add(tg_param(t, runs), tg_number(1)));
    tg_output(t, "runs", tg_add(tg_param(t, runs), sum));
    tg_graph *traced = tg_trace_finish(t, error);

    tg_graph *with_default =
        tg_graph_with_default(traced, "gain", tg_tensor_constant(owner, FLOATS(2), error), error);
    const tg_metadata metadata[] = {{"labels", (const char *[]){"cat", "", "\xfe\x1b"}, 3},
                                    {"empty", (const char *[]){""}, 0}};
    tg_graph *graph = tg_graph_with_metadata(with_default, metadata, 2, error);
    tg_graph_free(traced);
    tg_graph_free(with_default);
    return graph;
}

static tg_graph *kept_everything(void) {
    return keep_graph(everything(arena, (tg_allocator){0}, &err));
}

static void assert_is_everything(const tg_graph *graph) {
    assert_ok(&err);
    tg_runner *runner = runner_with(graph, (tg_compile_options){.precision = TG_PRECISION_EXACT});
    tg_set_state(runner, "state", tg_graph_make_state(arena, graph, "state", NULL, &err), &err);
    assert_values(run_on(runner, INDICES(3)), 0, 4960, 4960, 4960, 4960);
    assert_values(output(runner, "small"), 1e-6, 1240, 1240);
    assert_values(output(runner, "iota"), 0, 0, 1);
    assert_values(output(runner, "runs"), 0, 8.5);
    run_on(runner, INDICES(1, 1));
    assert_values(output(runner, "runs"), 0, 10.5);
    tg_set_input(runner, "ids", INDICES(0, 0, 0, 0, 0, 0), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_SHAPE, "<= 5");

    assert_int_equal(tg_graph_metadata(graph, "empty")->count, 0);
    assert_string_equal(tg_graph_metadata(graph, "labels")->values[2], "\xfe\x1b");
    tg_tree *model = tg_graph_tree(arena, graph, "model", &err);
    assert_ptr_equal(tg_tree_tensor(model, "embed.weight", &err),
                     tg_tree_tensor(model, "head.weight", &err));
    assert_int_equal(tg_tree_static(model, "small.quant", &err).quant.group_size, 32);
    assert_values(values_at(model, "runs"), 0, 9);
    put(model, "unread", ramp(arena, 1, &err));
    assert_non_null(
        tg_graph_metadata(keep_graph(tg_graph_rebind(graph, "model", model, &err)), "labels"));
}

static void everything_comes_back(void **state) {
    (void)state;
    const tg_graph *graph = kept_everything();
    assert_is_everything(keep_graph(reloaded(graph, &with_ops)));
    size_t size = 0;
    char *bytes = saved_bytes(arena, graph, &size);
    size_t other_size = 0;
    assert_memory_equal(bytes, saved_bytes(arena, kept_everything(), &other_size), size);
    tg_graph_load_options options = with_ops;
    options.map = true;
    assert_is_everything(keep_graph(tg_graph_load(scratch_path("saved.tgraph"), &options, &err)));
    assert_is_everything(keep_graph(tg_graph_load_memory(bytes, size, &options, &err)));
    const tg_graph *copied = keep_graph(tg_graph_load_memory(bytes, size, &with_ops, &err));
    memset(bytes, 0, size);
    assert_is_everything(copied);
}

static void version_1_opens(void **state) {
    (void)state;
    assert_is_everything(keep_graph(tg_graph_load(SAMPLES "/version1.tgraph", &with_ops, &err)));
}

static void the_weights_load_as_a_tree(void **state) {
    (void)state;
    const char *path = SAMPLES "/version1.tgraph";
    assert_true(tg_is_graph_file(path));
    const tg_tree *tree = tg_load(arena, path, NULL, &err);
    assert_ok(&err);
    assert_int_equal(tg_tree_count(tree, ""), 1);
    assert_int_equal(tg_tree_count(tree, "model"), 4);
    assert_ptr_equal(tg_tree_tensor(tree, "model.embed.weight", &err),
                     tg_tree_tensor(tree, "model.head.weight", &err));
    assert_close(
        tg_tensor_view(tg_dequantize(arena, tg_tree_get(tree, "model.small", &err), &err), &err),
        tg_tensor_view(ramp(arena, 2, &err), &err), 1e-6);

    path = scratch_path("tree.safetensors");
    tg_save(tree, path, &err);
    assert_false(tg_is_graph_file(path) || tg_is_graph_file(NULL) ||
                 tg_is_graph_file(scratch_path("none")) || tg_is_graph_file(SAMPLES));
    tg_graph_load(path, NULL, &err);
    assert_error(&err, TG_ERROR_FORMAT, "holds tensors but no graph");
}

static void weights_are_read_when_needed(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(512));
    tg_output(trace, "y",
              tg_mul(x, tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, 512, 512)))));
    const char *path = scratch_path("lazy.tgraph");
    tg_graph_save(finish(), path, &err);
    const tg_graph *graph = keep_graph(tg_graph_load(path, NULL, &err));
    write_file(path, "changed", 7);
    tg_tensor_view(tg_graph_binding(graph, 1), &err);
    assert_error(&err, TG_ERROR_IO, "lazy.tgraph");
}

static void floats_keep_their_bits(void **state) {
    (void)state;
    const double values[] = {NAN, -NAN, INFINITY, -0.0, 0.1, 5e-324};
    tg_var x = tg_input(trace, "x", TG_F32, TG_SCALAR);
    for (size_t i = 0; i < COUNT(values); i++)
        x = scaled(x, values[i]);
    tg_output(trace, "y", x);
    tg_output(trace, "z", tg_constant(trace, TG_VIEW(values, TG_F64, COUNT(values))));
    const tg_graph *graph = keep_graph(reloaded(finish(), &with_ops));
    for (size_t i = 0; i < COUNT(values); i++)
        assert_memory_equal(&tg_graph_node_at(graph, (int)i + 1)->attrs[0].real, &values[i], 8);
}

static void custom_ops_are_found_by_name(void **state) {
    (void)state;
    const tg_graph *held = kept_everything();
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace)));
    tg_apply(trace, &holder_op, (tg_attr[]){{.real = 3}, {.graph = held}}, &x, 1, &x, 1);
    tg_output(trace, "y", x);
    assert_is_everything(
        tg_graph_node_at(keep_graph(reloaded(finish(), &with_ops)), 1)->attrs[1].graph);

    const char *path = scratch_path("saved.tgraph");
    tg_graph_load(path, &(tg_graph_load_options){.ops = custom_ops, .op_count = 1}, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "the custom op scale");
    tg_op changed = scale_op;
    changed.name = "holder";
    tg_graph_load(path, &(tg_graph_load_options){.ops = &(const tg_op *){&changed}, .op_count = 1},
                  &err);
    assert_error(&err, TG_ERROR_FORMAT, "holder had other attributes");
    tg_graph_load(path, &(tg_graph_load_options){.op_count = 1}, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "custom op 1");

    static const tg_op twin = {"scale", scale_attrs, 2, 1, 1, 0, infer_like_input, scale};
    x = scaled(tg_input(trace, "x", TG_F32, TG_SCALAR), 2);
    tg_apply(trace, &twin, (tg_attr[]){{.real = 3}, {.string = ""}}, &x, 1, &x, 1);
    tg_output(trace, "y", x);
    tg_graph_save(finish(), path, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "two custom ops are called scale");
    assert_non_null(keep_graph(tg_graph_load(path, &with_ops, &err)));
}

static tg_graph *graph_with_paths(const char *const *paths, size_t count) {
    tg_var sum = tg_scalar(trace, TG_F32, 0);
    for (size_t i = 0; i < count; i++) {
        const tg_var weight = tg_param(trace, tg_tensor_constant(arena, FLOATS((float)i), &err));
        tgi_trace_add_path(trace, paths[i], weight.outlet.node);
        sum = tg_add(sum, weight);
    }
    tg_output(trace, "sum", sum);
    return finish();
}

static void odd_paths_make_a_tree_that_binds_again(void **state) {
    (void)state;
    static const char *const paths[] = {
        "m",      "m.a",      "m.a.b", "m..c",    "m.d.",         "m.l.0",          "m.l.2",
        "m.\xff", "m.x::1/y", "m.e..", "m.e...f", "__metadata__", "tgraph.program", "tgraph.7"};
    static const char *const in_tree[] = {"_",   "a._",  "a.b",    "_.c",     "d._",    "l.0",
                                          "l.2", "\xff", "x::1/y", "e._._._", "e._._.f"};
    const tg_graph *graph = keep_graph(reloaded(graph_with_paths(paths, COUNT(paths)), NULL));
    const tg_tree *tree = tg_graph_tree(arena, graph, "m", &err);
    for (size_t i = 1; i < COUNT(in_tree); i++)
        assert_values(values_at(tree, in_tree[i]), 0, (double)i);
    assert_values(values_at(tree, "_._"), 0, 0);
    keep_graph(tg_graph_rebind(graph, "m", tree, &err));
    keep_graph(tg_graph_rebind(graph, "", tg_graph_tree(arena, graph, NULL, &err), &err));
    keep_graph(
        tg_graph_rebind(graph, "", tg_load(arena, scratch_path("saved.tgraph"), NULL, &err), &err));
    const tg_tree *leaf = tg_graph_tree(arena, graph, "m.l.2", &err);
    assert_values(values_at(leaf, ""), 0, 6);
    keep_graph(tg_graph_rebind(graph, "m.l.2", leaf, &err));
    assert_ok(&err);
    tg_graph_tree(arena, graph, "n", &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "no tensors under \"n\"");

    graph = keep_graph(reloaded(graph_with_paths((const char *[]){"a..b", "a._.b"}, 2), NULL));
    tg_graph_tree(arena, graph, NULL, &err);
    assert_error(&err, TG_ERROR_FORMAT, "two tensors would have the path a._.b");
}

static void metadata_is_replaced_and_removed(void **state) {
    (void)state;
    const tg_graph *old = kept_everything();
    const tg_metadata changes[] = {
        {"labels", (const char *[]){"dog"}, 1}, {"empty"}, {"a", (const char *[]){"b"}, 1}};
    const tg_graph *graph = keep_graph(tg_graph_with_metadata(old, changes, 3, &err));
    graph = keep_graph(tg_graph_with_output(graph, "ids", (tg_outlet){0, 0}, &err));
    assert_string_equal(tg_graph_metadata_at(graph, 0)->name, "a");
    assert_string_equal(tg_graph_metadata_at(graph, 1)->values[0], "dog");
    assert_null(tg_graph_metadata_at(graph, 2));
    assert_null(tg_graph_metadata_at(graph, -1));
    assert_int_equal(tg_graph_metadata_count(graph), 2);
    assert_string_equal(tg_graph_metadata_value(graph, "labels", 0, &err), "dog");
    assert_string_equal(tg_graph_metadata_value(graph, "labels", 1, &err), "");
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"labels\", so none at 1");
    assert_string_equal(tg_graph_metadata_value(graph, "empty", 0, NULL), "");
    assert_int_equal(tg_graph_metadata(old, "labels")->count, 3);
    tg_graph_with_metadata(old, (tg_metadata[]){changes[0], changes[0]}, 2, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "\"labels\" is given twice");
    tg_graph_with_metadata(old, &(tg_metadata){"a", (const char *[]){NULL}, 1}, 1, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "NULL");
}

static void a_later_version_is_refused(void **state) {
    (void)state;
    size_t size = 0;
    char *bytes = saved_bytes(arena, kept_everything(), &size);
    strstr(bytes + 8, "\"tgraph.graph\":\"1\"")[16] = '2';
    const char *path = scratch_path("later.tgraph");
    write_file(path, bytes, size);
    assert_true(tg_is_graph_file(path));
    tg_graph_load(path, &with_ops, &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "format version 2, which needs a later libtgraph");
    tg_load(arena, path, NULL, &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "format version 2");
}

static void damage_is_refused_or_gives_a_sound_graph(void **state) {
    (void)state;
    size_t size = 0;
    char *bytes = saved_bytes(arena, kept_everything(), &size);
    for (size_t cut = 0; cut < size; cut += 13) {
        assert_null(tg_graph_load_memory(bytes, cut, &with_ops, &err));
        assert_error(&err, TG_ERROR_FORMAT, "the buffer");
    }
    tg_device *device = cpu(NULL, 1);
    int refused = 0;
    for (size_t at = 0; at < size; at++) {
        const char original = bytes[at];
        const char others[] = {0, (char)(original + 1), (char)(original - 1), 0x7f, (char)0xff};
        for (size_t i = 0; i < COUNT(others); i++) {
            bytes[at] = others[i];
            tg_error error = {0};
            tg_arena *scratch = tg_arena_new(NULL, &err);
            tg_load_memory(scratch, bytes, size, NULL, NULL);
            tg_arena_free(scratch);
            tg_graph *graph = tg_graph_load_memory(bytes, size, &with_ops, &error);
            assert_int_not_equal(error.code, TG_ERROR_MEMORY);
            assert_int_equal(!graph, error.code != TG_OK);
            refused += !graph;
            tg_graph *again = graph ? tgi_rewrite(graph, &(tgi_rewriting){0}, &err) : NULL;
            assert_true(tg_graph_equal(graph, again));
            tg_plan_free(tg_compile(graph, &(tg_compile_options){.device = device}, &error));
            tg_graph_free(again);
            tg_graph_free(graph);
        }
        bytes[at] = original;
    }
    assert_true(refused > 2000);
}

/* Bodies within bodies, or expressions within expressions, for as long as the file is. */
static void endless_nesting_is_refused(void **state) {
    (void)state;
    static const struct {
        char start[40], repeated[10];
        size_t start_size, repeated_size;
        tg_code code;
        const char *message;
    } cases[] = {
        {"\0\0\0\1\0checkpoint\0\0\1\7\0\0\1", "\0\0\1\0\0\0\1", 22, 7, TG_ERROR_LIMIT,
         "graphs nest"},
        {"\0\0\1\0\0", "\3", 5, 1, TG_ERROR_FORMAT, "a dimension nests too deeply"},
    };
    enum { HEADER = 128, PROGRAM = 100000 };
    static char file[8 + HEADER + PROGRAM] = {(char)HEADER};
    char *program = file + 8 + HEADER;
    snprintf(file + 8, HEADER + 1, "%-128s",
             "{\"__metadata__\":{\"tgraph.graph\":\"1\"},\"tgraph.program\":"
             "{\"dtype\":\"U8\",\"shape\":[100000],\"data_offsets\":[0,100000]}}");
    for (size_t i = 0; i < COUNT(cases); i++) {
        memcpy(program, cases[i].start, cases[i].start_size);
        for (size_t at = cases[i].start_size; at < PROGRAM; at++)
            program[at] = cases[i].repeated[(at - cases[i].start_size) % cases[i].repeated_size];
        tg_graph_load_memory(file, sizeof file, NULL, &err);
        assert_error(&err, cases[i].code, cases[i].message);
    }
}

static void a_long_chain_saves_and_loads(void **state) {
    (void)state;
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace)));
    for (int i = 0; i < 50000; i++)
        x = tg_add(x, tg_number(i));
    tg_output(trace, "y", x);
    assert_true(tg_graph_node_count(keep_graph(reloaded(finish(), NULL))) > 100000);
}

static void save_and_load(tg_allocator allocator, void *context, tg_error *error) {
    (void)context;
    tg_graph_load_options options = with_ops;
    options.allocator = allocator;
    tg_arena *owner = tg_arena_new(&(tg_arena_options){allocator}, error);
    tg_graph *graph = tg_graph_load(SAMPLES "/version1.tgraph", &options, error);
    const char *path = scratch_path("failing.tgraph");
    tg_graph_save(graph, path, error);
    tg_load(owner, path, NULL, error);
    tg_graph_free(
        tg_graph_rebind(graph, "model", tg_graph_tree(owner, graph, "model", error), error));
    FILE *file = tmpfile();
    tg_graph_print_json(graph, file, error);
    fclose(file);
    tg_graph_free(graph);
    tg_arena_free(owner);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(save_and_load, NULL) > 50);
}

static void names_stay_text(void **state) {
    (void)state;
    const char *name =
        "\x1b[2J\"\\&\xc2\x9b\xff\xe2\x80\xae\xed\xa0\x80\xc3\xa9\n"; /* NOLINT(misc-misleading-bidirectional)
                                                                       */
    tg_output(trace, name, tg_input(trace, name, TG_F32, TG_SHAPE(tg_symbol(trace, name))));
    const tg_graph *graph = finish();
    assert_non_null(strstr(
        printed(tg_graph_print, graph),
        "output \\x1b[2J\"\\&\\xc2\\x9b\\xff\\xe2\\x80\\xae\\xed\\xa0\\x80\xc3\xa9\\x0a = %0"));
    assert_non_null(strstr(printed(tg_graph_print_dot, graph),
                           "\"\\\\x1b[2J\\\"\\\\&amp;\\\\xc2\\\\x9b\\\\xff\\\\xe2"));
    const char *text = printed(tg_graph_print_json, graph);
    assert_null(strpbrk(text, "\x1b\x9b\xff\xae"));
    tgi_json *json = tgi_json_parse(text, strlen(text), "the graph", &err);
    assert_string_equal(
        tgi_json_string(tgi_json_get(tgi_json_item(tgi_json_get(json, "inputs"), 0), "name")),
        "\x1b[2J\"\\&\xc2\x9b\\xff\xe2\x80\xae\\xed\\xa0\\x80\xc3\xa9\n"); /* NOLINT(misc-misleading-bidirectional)
                                                                            */
    tgi_json_free(json);
}

static void json_has_the_whole_program(void **state) {
    (void)state;
    const char *text = printed(tg_graph_print_json, kept_everything());
    tgi_json_free(tgi_json_parse(text, strlen(text), "the graph", &err));
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 2));
    tg_require_at_most(trace, tg_batch(trace), tg_dim_of(4));
    tg_output(trace, "y", scaled(x, -INFINITY));
    tg_output(trace, "z", tg_constant(trace, INDICES(INT64_MAX)));
    assert_string_equal(
        printed(tg_graph_print_json, finish()),
        "{\"inputs\":[{\"name\":\"x\",\"outlet\":[0,0]}],\"outputs\":[{\"name\":\"y\",\"outlet\":["
        "1,0]},"
        "{\"name\":\"z\",\"outlet\":[2,0]}],\"paths\":[],\"assignments\":[],"
        "\"guards\":[[\"batch\",\"<=\",4]],\"metadata\":{},\"nodes\":[\n"
        "{\"op\":\"input\",\"name\":\"x\",\"inputs\":[],\"attributes\":{},"
        "\"outputs\":[{\"dtype\":\"f32\",\"shape\":[\"batch\",2]}]},\n"
        "{\"op\":\"scale\",\"name\":\"\",\"inputs\":[[0,0]],"
        "\"attributes\":{\"by\":\"-inf\",\"note\":\"\\\\xff\\\"\\u000a\"},"
        "\"outputs\":[{\"dtype\":\"f32\",\"shape\":[\"batch\",2]}]},\n"
        "{\"op\":\"constant\",\"name\":\"\",\"inputs\":[],\"attributes\":{},"
        "\"outputs\":[{\"dtype\":\"i64\",\"shape\":[1]}],\"values\":[9223372036854775807]}]}\n");
}

static int write_sample(const char *path) {
    workbench_setup(NULL);
    const bool saved = tg_graph_save(kept_everything(), path, &err);
    workbench_teardown(NULL);
    return !saved;
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        workbench_test(everything_comes_back),
        workbench_test(version_1_opens),
        workbench_test(the_weights_load_as_a_tree),
        workbench_test(weights_are_read_when_needed),
        workbench_test(floats_keep_their_bits),
        workbench_test(custom_ops_are_found_by_name),
        workbench_test(odd_paths_make_a_tree_that_binds_again),
        workbench_test(metadata_is_replaced_and_removed),
        workbench_test(a_later_version_is_refused),
        workbench_test(damage_is_refused_or_gives_a_sound_graph),
        workbench_test(endless_nesting_is_refused),
        workbench_test(a_long_chain_saves_and_loads),
        workbench_test(any_allocation_may_fail),
        workbench_test(names_stay_text),
        workbench_test(json_has_the_whole_program),
    };
    return count > 1 ? write_sample(arguments[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
