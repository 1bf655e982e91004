/* The deepest nesting that each limit allows, taken through everything on a small stack. */
#include "safety/models.h"
#include "safety/small_stack.h"

#include <string.h>

enum { DEEPEST_BODY = 32, DEEPEST_ONNX = 30 };

static const char *path;
static double result;

static void on_a_small_stack(void *(*function)(void *), void *context) {
    path = scratch_path("deep");
    result = 0;
    on_small_stack(function, context);
}

static tg_leaf first_leaf(void *context, const char *at, const tg_leaf *leaves, tg_error *error) {
    (void)context, (void)at, (void)error;
    return leaves[0];
}

static tg_tree *wrapped(tg_tree *inner, int kind) {
    if (kind == TG_OPTIONAL)
        return tg_optional(arena, inner, &err);
    if (kind == TG_VARIANT)
        return tg_variant(arena, "tag", inner, &err);
    if (kind == TG_TUPLE)
        return tg_tuple(arena, &inner, 1, &err);
    tg_tree *outer = kind == TG_MAP ? tg_sorted_map(arena, &err) : tg_record(arena, &err);
    tg_tree_set(outer, "a", inner, &err);
    return outer;
}

static void *use_tree(void *kind) {
    tg_tensor *two = tg_tensor_constant(arena, FLOATS(2), &err);
    tg_tree *tree = tg_parameter(arena, two, &err);
    for (int depth = 1; depth < TG_MAX_TREE_DEPTH; depth++)
        tree = wrapped(tree, *(const int *)kind);
    tg_use(trace, "m", tree);
    const tg_var weight = tg_param(trace, two);
    tree = tg_eval_tree(arena, tg_grad(tg_mul(weight, weight), tree), &err);
    tree = tg_tree_filter(arena, tg_tree_cast(arena, tree, NULL, TG_F16, &err), "**", &err);
    tree = tg_tree_map(arena, (const tg_tree *[]){tree, tree}, 2, first_leaf, NULL, &err);
    tg_save(tree, path, &err);
    tg_tree *loaded = tg_load(arena, path, NULL, &err);
    tg_tree_make_mutable(arena, loaded, &err);
    tg_tree_load_into(arena, loaded, tree, &err);
    tg_tree_hash(loaded, &err);
    const tg_flat flat = tg_tree_flatten(arena, tg_tree_snapshot(arena, loaded, &err), &err);
    if (flat.count && tg_tree_same_structure(tree, loaded, &err))
        result = tg_view_get(tg_tensor_view(flat.leaves[0].tensor, &err), 0);
    return NULL;
}

static void trees(void **state) {
    (void)state;
    int kinds[] = {TG_RECORD, TG_MAP, TG_TUPLE, TG_OPTIONAL, TG_VARIANT};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        tg_trace_free(trace);
        trace = tg_trace_new(&err);
        on_a_small_stack(use_tree, &kinds[i]);
        assert_ok(&err);
        assert_true(result == 4);
    }
}

static bool keep(void *context, const tg_rewrite_site *site) {
    (void)context, (void)site;
    return false;
}

/* Frees it, and leaves in `result` what it gives for 3. */
static void use_graph(tg_graph *graph) {
    FILE *file = fopen(path, "wb");
    tg_graph_print(graph, file, &err);
    tg_graph_print_dot(graph, file, &err);
    tg_graph_print_json(graph, file, &err);
    if (file)
        fclose(file);
    tg_graph_save(graph, path, &err);
    tg_graph *loaded = tg_graph_load(path, NULL, &err);
    tg_graph *rewritten = tg_graph_rewrite(loaded, keep, NULL, &err);
    float y = 0, reference = 0;
    compute(rewritten, NULL, FLOATS(3), &y, &err);
    compute(graph, &(tg_compile_options){.reference = true}, FLOATS(3), &reference, &err);
    result = tg_graph_equal(graph, loaded) && y == reference ? y : 0;
    tg_graph_free(rewritten);
    tg_graph_free(loaded);
    tg_graph_free(graph);
}

/* Each of these negates `x`, `depth` bodies further in. */
typedef struct nest {
    tg_var (*wrap)(struct nest *inner);
    int depth;
    bool with_gradient;
    tg_var x;
} nest;

static tg_var descend(nest self, tg_var x) {
    self.x = x;
    return self.depth-- ? self.wrap(&self) : tg_neg(x);
}

static void deeper(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    results[0] = descend(*(nest *)context, ((nest *)context)->x);
}

static void unchanged(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    results[0] = ((nest *)context)->x;
}

static void step(tg_trace *t, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = descend(*(nest *)context, inputs[0]);
}

static tg_var in_branch(nest *inner) {
    tg_var y = {0};
    tg_cond(tg_greater(inner->x, tg_number(inner->depth / 64.0)), deeper, unchanged, inner, &y, 1);
    return y;
}

static tg_var in_scan(nest *inner) {
    tg_var y = {0};
    tg_scan(step, inner, (tg_var[]){inner->x, inner->x}, 2, &y, 1,
            &(tg_scan_options){.carries = 1});
    return y;
}

static tg_var in_checkpoint(nest *inner) {
    tg_var y = {0};
    tg_checkpoint(step, inner, &inner->x, 1, &y, 1);
    return y;
}

static void *use_bodies(void *context) {
    const nest *self = context;
    const tg_var x = tg_input(tg_trace_new(&err), "x", TG_F32, TG_SHAPE(1)), y = descend(*self, x);
    tg_output(x.trace, "y", self->with_gradient ? tg_mul(x, tg_grad_var(y, x)) : y);
    use_graph(tg_trace_finish(x.trace, &err));
    return NULL;
}

static void bodies(void **state) {
    (void)state;
    tg_var (*const wraps[])(nest *) = {in_branch, in_scan, in_checkpoint};
    for (size_t i = 0; i < 2 * COUNT(wraps); i++) {
        nest self = {wraps[i / 2], DEEPEST_BODY + 1, i % 2};
        for (on_a_small_stack(use_bodies, &self); err.code; on_a_small_stack(use_bodies, &self)) {
            assert_error(&err, TG_ERROR_LIMIT, "32 deep");
            self.depth--;
        }
        assert_true(result == -3);
        /* A gradient needs levels of its own. */
        assert_in_range(self.depth, self.with_gradient ? DEEPEST_BODY / 2 : DEEPEST_BODY,
                        DEEPEST_BODY);
    }
}

static const tg_op countdown;

static tg_var counted_down(tg_var x, int64_t levels) {
    tg_var y = {0};
    tg_apply(x.trace, &countdown, &(tg_attr){.integer = levels}, &x, 1, &y, 1);
    return y;
}

static void decompose(const tg_var *inputs, int count, const tg_attr *attrs, tg_var *outputs) {
    (void)count;
    outputs[0] =
        attrs->integer > 1 ? counted_down(inputs[0], attrs->integer - 1) : tg_neg(inputs[0]);
}

static const tg_op countdown = {"countdown",
                                &(const tg_attr_spec){"levels", TG_ATTR_INT},
                                1,
                                1,
                                1,
                                .infer = infer_like_input,
                                .decompose = decompose};

static tg_var in_branch_then_decomposed(nest *inner) {
    return inner->depth ? in_branch(inner) : counted_down(inner->x, DEEPEST_BODY);
}

static void *use_decompositions(void *context) {
    const tg_var x = tg_input(tg_trace_new(&err), "x", TG_F32, TG_SHAPE(1));
    tg_output(x.trace, "y", descend(*(nest *)context, x));
    tg_graph *graph = tg_trace_finish(x.trace, &err);
    float y = 0;
    compute(graph, NULL, FLOATS(3), &y, &err);
    tg_graph_free(graph);
    result = y;
    return NULL;
}

static void decompositions_within_bodies(void **state) {
    (void)state;
    on_a_small_stack(use_decompositions, &(nest){in_branch_then_decomposed, DEEPEST_BODY + 1});
    assert_ok(&err);
    assert_true(result == -3);
}

static void *use_onnx(void *model) {
    use_graph(tg_onnx_import_memory(((proto *)model)->bytes, ((proto *)model)->size, NULL, &err));
    return NULL;
}

static void assert_negates(proto nodes, proto functions) {
    proto model = JOIN(onnx_model(17, JOIN(onnx_input("x", TG_F32, "1"), ONNX_LIST("once", 1),
                                           onnx_node("Cast", "x", "yes", onnx_integer("to", 9)),
                                           nodes, onnx_output("y", TG_F32, NULL))),
                       functions);
    on_a_small_stack(use_onnx, &model);
    assert_ok(&err);
    assert_true(result == -3);
}

static void onnx_subgraphs_and_functions(void **state) {
    (void)state;
    const proto y = onnx_output("y", TG_F32, NULL);
    const proto other = onnx_body("else_branch", JOIN(onnx_node("Abs", "x", "y", NOTHING), y));
    proto branches = onnx_node("Neg", "x", "y", NOTHING), loops = branches, scans = branches;
    proto call = branches, functions = NOTHING;
    for (int depth = 0; depth < DEEPEST_ONNX; depth++) {
        char name[32];
        snprintf(name, sizeof name, "local.F%d", depth);
        functions = JOIN(functions, onnx_function(name, 17, "x", "y", call));
        call = onnx_node(name, "x", "y", NOTHING);
        branches =
            onnx_node("If", "yes", "y", JOIN(onnx_body("then_branch", JOIN(branches, y)), other));
        loops = onnx_node(
            "Loop", "once,yes,x", "y",
            onnx_body("body", JOIN(onnx_input("turn", TG_I64, ""), onnx_input("go", TG_BOOL, NULL),
                                   onnx_input("x", TG_F32, "1"), loops,
                                   onnx_output("go", TG_BOOL, NULL), y)));
        scans = onnx_node("Scan", "x,x", "y",
                          JOIN(onnx_integer("num_scan_inputs", 1),
                               onnx_body("body", JOIN(onnx_input("x", TG_F32, "1"),
                                                      onnx_input("item", TG_F32, ""), scans, y))));
    }
    assert_negates(call, functions);
    assert_negates(branches, NOTHING);
    assert_negates(scans, NOTHING);
    assert_negates(loops, NOTHING);
}

/* Nests a size until one more level is too complex. It is 1 where the symbol is. */
static void *use_expression(void *depth) {
    tg_trace *t = tg_trace_new(&err);
    const tg_dim n = tg_symbol(t, "n");
    tg_dim size = n;
    for (int level = 0; level < *(const int *)depth; level++)
        size = level % 2 ? tg_dim_div(n, size) : tg_dim_max(size, TG_DIM(1));
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(n));
    tg_output(t, "y", tg_mul(x, tg_sum(tg_full(t, TG_F32, TG_SHAPE(size), -1), TG_ALL_AXES)));
    use_graph(tg_trace_finish(t, &err));
    return NULL;
}

static void expressions(void **state) {
    (void)state;
    int depth = 40;
    for (on_a_small_stack(use_expression, &depth); !err.code;
         on_a_small_stack(use_expression, &depth)) {
        assert_true(result == -3);
        assert_true(++depth <= 200);
    }
    assert_error(&err, TG_ERROR_LIMIT, "too complex");
    assert_true(depth > 40);
}

static void *read_json(void *context) {
    (void)context;
    tg_pipeline_free(tg_pipeline_load(path, NULL, &err));
    return NULL;
}

static void json(void **state) {
    (void)state;
    static const char *const openings[] = {"[", "{\"a\":"};
    static const int depths[] = {100, 2040, 100000};
    for (size_t i = 0; i < COUNT(depths) * 2; i++) {
        FILE *file = fopen(scratch_path("deep"), "wb");
        assert_non_null(file);
        for (int depth = 0; depth < depths[i / 2]; depth++)
            fputs(openings[i % 2], file);
        fputc('0', file);
        for (int depth = 0; depth < depths[i / 2]; depth++)
            fputc("]}"[i % 2], file);
        fclose(file);
        on_a_small_stack(read_json, NULL);
        assert_error(&err, TG_ERROR_FORMAT, depths[i / 2] < 2048 ? "a pipeline is" : "depth");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(trees),
        workbench_test(bodies),
        workbench_test(decompositions_within_bodies),
        workbench_test(onnx_subgraphs_and_functions),
        workbench_test(expressions),
        workbench_test(json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
