/* Graph files. The cases of the transforms' tests use every op, which a test there checks. */
#include "compile/random_graph.h"
#include "seeds.h"
#include "transform/cases.h"

static void write_and_free(tg_graph *graph, tg_error *err) {
    tg_graph_save(graph, seed_path("graph"), err);
    tg_graph_free(graph);
    assert_ok(err);
    end_trace();
}

static tg_graph *finish(tg_error *err) {
    tg_graph *graph = tg_trace_finish(trace, err);
    trace = NULL;
    return graph;
}

/* In f32 where the case allows it, since that has the tuned kernels. */
static void write_case(const op_case *own, bool with_gradients, tg_dtype real) {
    (with_gradients ? begin_trace : begin_symbolic_trace)();
    tg_var x[MAX_OPERANDS];
    for (int i = 0; i < operand_count(own); i++) {
        tg_view values = operand_values(own, i);
        values.dtype = values.dtype == TG_F64 ? real : values.dtype;
        x[i] = operand_var(own, i, values);
    }
    const tg_var y = build_case(own, x);
    tg_output(trace, "y", y);
    for (int i = 0; with_gradients && i < operand_count(own); i++)
        if (tg_var_dtype(x[i]) == real)
            tg_output(trace, (char[]){(char)('a' + i), 0},
                      tg_grad_var(tg_sum(tg_cast(y, real), TG_ALL_AXES), x[i]));
    tg_error err = {0};
    if (tg_trace_error(trace)->code && real == TG_F32) {
        end_trace();
        write_case(own, with_gradients, TG_F64);
    } else {
        write_and_free(finish(&err), &err);
    }
}

/* Weights, a tie, a quantized layer, a default and metadata. */
static void write_model(void) {
    tg_error err = {0};
    begin_trace();
    tg_tree *model = tg_record(arena, &err);
    tg_tensor *weight = tg_tensor_constant(arena, array("f32[2,32]"), &err);
    tg_tensor *bias = tg_tensor_mutable(arena, array("f32[2]"), &err);
    tg_tree_set(model, "a.weight", tg_parameter(arena, weight, &err), &err);
    tg_tree_set(model, "a.bias", tg_parameter(arena, bias, &err), &err);
    tg_tree_set(model, "b.weight", tg_parameter(arena, weight, &err), &err);
    tg_tree_set(model, "c", tg_quantize_tensor(arena, weight, (tg_quant){0, 4, 32}, &err), &err);
    tg_use(trace, "model", model);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 32));
    tg_output(trace, "y", tg_add(tg_linear(x, model, "a"), tg_linear(x, model, "c")));
    tg_graph *plain = finish(&err);
    tg_graph *with_default = tg_graph_with_default(plain, "x", weight, &err);
    const tg_metadata labels = {"labels", (const char *[]){"cat", "dog"}, 2};
    tg_graph *graph = tg_graph_with_metadata(with_default, &labels, 1, &err);
    tg_graph_free(with_default);
    tg_graph_free(plain);
    write_and_free(graph, &err);
}

void write_graph_seeds(void) {
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++) {
        write_case(&own, false, TG_F32);
        if (!own.has_no_gradient && !own.op)
            write_case(&own, true, TG_F32);
    }
    write_model();
    /* These have state, branches and loops. */
    for (uint64_t seed = 0; seed < 8; seed++) {
        tg_error err = {0};
        begin_trace();
        write_and_free(random_graph(arena, seed, (tg_allocator){0}, &err), &err);
    }
}
