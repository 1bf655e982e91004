/* What only C can check of the arithmetic operators. tests/peers has their values. */
#include "builder.h"

#include <pthread.h>
#include <string.h>
#include <tgraph/onnx.h>

static tg_plan *compile(proto model, const tg_onnx_options *options, tg_error *err) {
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, options, err);
    tg_plan *plan = tg_compile(graph, NULL, err);
    tg_graph_free(graph);
    return plan;
}

enum { DRAWS = 4 };

static proto draw(const char *output, proto seed) {
    return onnx_node("RandomNormal", "", output, JOIN(ONNX_INTEGERS("shape", DRAWS), seed));
}

/* Whether two runs of one runner give the same "y". */
static bool repeats(proto graph) {
    tg_error err = {0};
    tg_plan *plan = compile(onnx_model(17, graph), NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    uint32_t runs[2][DRAWS] = {0};
    for (int i = 0; i < 2; i++) {
        tg_set_output(runner, "y", TG_VIEW(runs[i], TG_F32, DRAWS), &err);
        tg_run(runner, &err);
    }
    assert_ok(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    return !memcmp(runs[0], runs[1], sizeof runs[0]);
}

static void only_a_seed_repeats_a_draw(void **state) {
    (void)state;
    const proto y = onnx_output("y", TG_F32, NULL);
    assert_false(repeats(JOIN(draw("y", NOTHING), y)));
    assert_true(repeats(JOIN(draw("y", onnx_real("seed", 3)), y)));
    /* Were the two merged, their difference would be zeros in each run. */
    assert_false(repeats(
        JOIN(draw("a", NOTHING), draw("b", NOTHING), onnx_node("Sub", "a,b", "y", NOTHING), y)));
}

static void each_turn_of_a_loop_draws_anew(void **state) {
    (void)state;
    const proto body = JOIN(onnx_input("turn", TG_I64, ""), draw("drawn", NOTHING),
                            onnx_output("drawn", TG_F32, NULL));
    assert_false(repeats(
        JOIN(ONNX_LIST("turns", 0, 1),
             onnx_node("Scan", "turns", "both",
                       JOIN(onnx_body("body", body), onnx_integer("num_scan_inputs", 1))),
             onnx_node("Split", "both", "a,b", NOTHING), onnx_node("Sub", "a,b", "row", NOTHING),
             onnx_node("Squeeze", "row", "y", NOTHING), onnx_output("y", TG_F32, NULL))));
}

typedef struct worker {
    const tg_plan *plan;
    tg_error err;
} worker;

static void *run_often(void *context) {
    worker *self = context;
    tg_runner *runner = tg_runner_new(self->plan, NULL, &self->err);
    for (int i = 0; i < 5000; i++)
        tg_run(runner, &self->err);
    tg_runner_free(runner);
    return NULL;
}

static void threads_share_a_plan_that_draws(void **state) {
    (void)state;
    tg_error err = {0};
    tg_plan *plan = compile(
        onnx_model(17, JOIN(draw("y", NOTHING), onnx_output("y", TG_F32, NULL))), NULL, &err);
    assert_ok(&err);
    worker workers[] = {{plan}, {plan}};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, run_often, &workers[1]), 0);
    run_often(&workers[0]);
    pthread_join(other, NULL);
    assert_ok(&workers[0].err);
    assert_ok(&workers[1].err);
    tg_plan_free(plan);
}

static void import_and_compile(tg_allocator allocator, void *model, tg_error *err) {
    tg_plan_free(compile(*(const proto *)model, &(tg_onnx_options){.allocator = allocator}, err));
}

static void survives_failed_allocations(void **state) {
    (void)state;
    const proto heads = JOIN(onnx_integer("q_num_heads", 2), onnx_integer("kv_num_heads", 2));
    const proto inputs = JOIN(onnx_input("x", TG_F32, "n,t,4"), onnx_input("w", TG_F32, "1,16,4"),
                              onnx_input("v", TG_F32, "4"), onnx_input("z", TG_F32, "n,t,2"),
                              onnx_input("lengths", TG_I32, "t"), ONNX_LIST("one", 1));
    const proto nodes[] = {
        onnx_node("LSTM", "x,w,w,,lengths", "y", onnx_string("direction", "reverse")),
        onnx_node("Attention", "x,x,x", "y", JOIN(heads, onnx_real("softcap", 2))),
        onnx_node("LinearAttention", "x,x,x,,z,z", "y", heads),
        onnx_node("LayerNormalization", "x,v,v", "a,y", NOTHING),
        onnx_node("GroupNormalization", "x,v,v", "y", onnx_integer("num_groups", 2)),
        onnx_node("CumProd", "x,one", "y", NOTHING),
        onnx_node("Det", "x", "y", NOTHING),
        onnx_node("DFT", "z", "y", NOTHING),
        onnx_node("RandomNormalLike", "x", "y", NOTHING),
    };
    for (size_t i = 0; i < COUNT(nodes); i++) {
        proto model = onnx_model(27, JOIN(inputs, nodes[i], onnx_output("y", TG_F32, NULL)));
        assert_true(fail_each_allocation(import_and_compile, &model) > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_seed_repeats_a_draw),
        cmocka_unit_test(each_turn_of_a_loop_draws_anew),
        cmocka_unit_test(threads_share_a_plan_that_draws),
        cmocka_unit_test(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
