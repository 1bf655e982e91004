/* Known gradients, and gradients over trees. */
#include "ops/harness.h"

static tg_var slope(tg_var y, tg_var x) {
    return tg_grad_var(tg_sum(y, TG_ALL_AXES), x);
}

static void broadcasting_sums_back(void) {
    const tg_var a = given("f32[3,3] 1 1 1 1 1 1 1 1 1");
    const tg_var ones = tg_broadcast(given("f32[3,1,1] 1 1 1"), TG_SHAPE(3, 3, 3));
    expect(slope(tg_square(tg_add(a, ones)), a), "f32[3,3] 12 12 12 12 12 12 12 12 12");
}

static void a_power_of_zero_has_a_gradient(void) {
    const tg_var x[] = {given("f32[] 1"), given("f32[] 1")};
    const tg_var y = tg_pow(tg_sub(x[0], x[1]), x[1]);
    tg_var gradients[2];
    tg_vjp(&y, (tg_var[]){given("f32[] 123")}, 1, x, gradients, 2);
    expect(gradients[0], "f32[] 123");
    expect(gradients[1], "f32[] -123");
    const tg_var zero = given("f32[] 0");
    expect(slope(tg_pow(zero, tg_number(0)), zero), "f32[] 0");
}

static void ties_and_kinks_are_as_in_jax(void) {
    const tg_var x = given("f32[3] -1 0 1");
    expect(slope(tg_relu(x), x), "f32[3] 0 0 1");
    expect(slope(tg_abs(x), x), "f32[3] -1 1 1");
    expect(slope(tg_maximum(x, tg_number(0)), x), "f32[3] 0 0.5 1");
    expect(slope(tg_clip(x, tg_number(-1), tg_number(1)), x), "f32[3] 0.5 1 0.5");
    expect(slope(tg_max(tg_square(x), TG_ALL_AXES), x), "f32[3] -1 0 1");
    expect(slope(tg_floor(x), x), "f32[3] 0 0 0");
}

static void stopping_and_nesting(void) {
    const tg_var x = given("f64[] 2");
    expect(slope(tg_mul(x, tg_stop_gradient(tg_square(x))), x), "f64[] 4");
    tg_var y = tg_pow(x, tg_number(5));
    for (int order = 0; order < 4; order++)
        y = slope(y, x);
    expect(y, "f64[] 240");
    tg_var change;
    tg_jvp(&x, (tg_var[]){given("f64[] 3")}, 1, &y, &change, 1);
    expect(change, "f64[] 360");
}

static void an_inner_value_can_be_an_input(void) {
    const tg_var x = given("f32[] 3");
    const tg_var inputs[] = {x, tg_square(x), given("f32[2] 1 2")};
    tg_var gradients[3];
    tg_vjp((tg_var[]){tg_mul(x, inputs[1])}, (tg_var[]){given("f32[] 1")}, 1, inputs, gradients, 3);
    expect(gradients[0], "f32[] 27");
    expect(gradients[1], "f32[] 3");
    expect(gradients[2], "f32[2] 0 0");
}

static void narrow_floats_keep_their_dtype(void) {
    const tg_var w = given("bf16[2,2] 1 2 3 4");
    expect(slope(tg_project(given("f32[2] 5 6"), (tg_weight){w}), w), "bf16[2,2] 5 6 5 6");
    const tg_var one = fixed("bf16[] 1");
    expect(slope(tg_broadcast(one, TG_SHAPE(1024)), one), "bf16[] 1024");
}

static void slopes_of_narrow_floats_do_not_overflow_on_the_way(void) {
    const tg_var x = given("f16[2] 80 -256");
    expect(slope(tg_gelu_tanh(x), x), "f16[2] 1 0");
    const tg_var large = given("f16[] 256");
    expect(slope(tg_mul(tg_atan2(large, given("f16[] 256")), tg_number(512)), large), "f16[] 1");
    const tg_var small = given("f16[] 0.0009765625");
    expect(slope(tg_mul(tg_reciprocal(small), tg_number(0x1p-10)), small), "f16[] -1024");
    expect(slope(tg_mul(tg_div(tg_number(1), small), tg_number(0x1p-10)), small), "f16[] -1024");
}

static void what_a_mask_hides_has_no_effect(void) {
    const tg_var x[] = {given("f32[1,1,2,1] 1 2"), given("f32[1,1,2,1] 1 nan"),
                        given("f32[1,1,2,1] 3 inf")};
    const tg_attention_options options = {.mask = given("bool[2,2] 1 0 0 0")};
    const tg_var y = tg_attention(x[0], x[1], x[2], &options);
    expect(slope(y, x[0]), "f32[1,1,2,1] 0 0");
    expect(slope(y, x[1]), "f32[1,1,2,1] 0 0");
    expect(slope(y, x[2]), "f32[1,1,2,1] 1 0");
}

static void example_gradient(tg_trace *t, void *weight, const tg_var *x, tg_var *gradient) {
    (void)t;
    const tg_var w = *(const tg_var *)weight;
    gradient[0] = slope(tg_square(tg_project(x[0], (tg_weight){w})), w);
}

static void each_example_can_have_its_gradient(void) {
    tg_var w = given("f32[1,2] 1 1");
    tg_var gradients;
    tg_vmap(example_gradient, &w, (tg_var[]){given("f32[3,2] 1 0 0 2 1 2")}, 1, &gradients, 1,
            NULL);
    expect(gradients, "f32[3,1,2] 2 0 0 8 6 12");
}

static tg_tensor *tensor_of(tg_arena *own, const char *text, tg_error *err) {
    return tg_tensor_constant(own, array(text), err);
}

/* A tie, two parameters with one gradient, and each kind of leaf that is not trained. */
static tg_tree *mixed_model(tg_arena *own, tg_error *err) {
    tg_tree *model = tg_record(own, err);
    tg_tensor *tied = tensor_of(own, "f32[2] 1 2", err);
    const char *const names[] = {"first", "second", "unused", "frozen"};
    for (size_t i = 0; i < COUNT(names); i++)
        tg_tree_set(model, names[i], tg_parameter(own, tensor_of(own, "f32[2] 3 4", err), err),
                    err);
    tg_tree_set(model, "in.weight", tg_parameter(own, tied, err), err);
    tg_tree_set(model, "out.weight", tg_parameter(own, tied, err), err);
    tg_tree_set(model, "mean", tg_buffer(own, tensor_of(own, "f32[2] 5 6", err), err), err);
    tg_tree_set(model, "training", tg_mode(own, true, err), err);
    tg_tree_set(model, "packed",
                tg_quantize_tensor(own, tensor_of(own, "f32[4096,64]", err), (tg_quant){0}, err),
                err);
    tg_tree_freeze(model, "frozen", err);
    return model;
}

static tg_var mixed_loss(tg_trace *t, const tg_tree *model) {
    tg_var y = tg_mul(tg_param_at(t, model, "in.weight"), tg_param_at(t, model, "out.weight"));
    y = tg_add(y, tg_add(tg_param_at(t, model, "first"), tg_param_at(t, model, "second")));
    y = tg_mul(tg_mul(y, tg_param_at(t, model, "frozen")), tg_param_at(t, model, "mean"));
    return tg_sum(y, TG_ALL_AXES);
}

static void a_gradient_has_the_structure_of_its_model(void **state) {
    (void)state;
    tg_error err = {0};
    begin_trace();
    const tg_tree *model = mixed_model(arena, &err);
    const tg_tree *symbolic = tg_grad(mixed_loss(trace, model), model);
    assert_ok(tg_trace_error(trace));
    assert_true(tg_arena_get_usage(tg_trace_arena(trace)).used < 32768);
    const size_t before = tg_arena_get_usage(arena).used;
    const tg_tree *gradients = tg_eval_tree(arena, symbolic, &err);
    assert_true(tg_arena_get_usage(arena).used - before < 32768);
    tg_trace_free(trace);
    trace = NULL;
    assert_true(tg_tree_same_structure(model, gradients, &err));
    assert_values(tg_tensor_view(tg_tree_tensor(gradients, "out.weight", &err), &err), 0, 30, 96);
    assert_values(tg_tensor_view(tg_tree_tensor(gradients, "second", &err), &err), 0, 15, 24);
    const char *const zeros[] = {"unused", "frozen", "mean"};
    for (size_t i = 0; i < COUNT(zeros); i++)
        assert_values(tg_tensor_view(tg_tree_tensor(gradients, zeros[i], &err), &err), 0, 0, 0);
    assert_ok(&err);
    end_trace();
}

static tg_graph *trace_in_order(bool swapped) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SCALAR);
    tg_var (*const functions[])(tg_var) = {tg_sin, tg_exp, tg_tanh};
    tg_var terms[3];
    for (int i = 0; i < 3; i++)
        terms[swapped ? 2 - i : i] = functions[swapped ? 2 - i : i](x);
    tg_output(t, "slope", tg_grad_var(tg_add(tg_add(terms[0], terms[1]), terms[2]), x));
    return tg_trace_finish(t, NULL);
}

static void the_order_of_tracing_does_not_matter(void **state) {
    (void)state;
    tg_graph *graphs[] = {trace_in_order(false), trace_in_order(true)};
    assert_non_null(graphs[0]);
    assert_true(tg_graph_equal(graphs[0], graphs[1]));
    tg_graph_free(graphs[0]);
    tg_graph_free(graphs[1]);
}

static void mistakes_are_named(void **state) {
    (void)state;
    tg_var x;
    assert_refused(tg_grad_var(x = given("f32[2]"), given("f32[2]")), TG_ERROR_SHAPE,
                   "the loss must be one float, not f32[2]");
    assert_refused(tg_grad_var(given("f32[]"), given("i32[]")), TG_ERROR_SHAPE,
                   "only floats have derivatives, and not i32[]");
    assert_refused(tg_grad(given("f32[]"), mixed_model(arena, NULL)), TG_ERROR_ARGUMENT,
                   "the loss depends on no trainable leaf");
    assert_refused(tg_grad(given("f32[]"), NULL), TG_ERROR_ARGUMENT, "model");
    assert_refused((x = given("f32[2]"), tg_vjp(&x, (tg_var[]){given("f32[3]")}, 1, &x, &x, 1)),
                   TG_ERROR_SHAPE, "differ in shape: f32[2], f32[3]");
    assert_null(tg_grad(tg_none(), NULL));
    assert_false(tg_is_none(tg_grad_var(tg_none(), tg_number(1))));
}

static void trace_gradient(tg_allocator allocator, void *model, tg_error *err) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_output(t, "g", tg_param_at(t, tg_grad(mixed_loss(t, model), model), "first"));
    tg_graph_free(tg_trace_finish(t, err));
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    begin_trace();
    assert_true(fail_each_allocation(trace_gradient, mixed_model(arena, NULL)) > 0);
    end_trace();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(broadcasting_sums_back),
        op_test(a_power_of_zero_has_a_gradient),
        op_test(ties_and_kinks_are_as_in_jax),
        op_test(stopping_and_nesting),
        op_test(an_inner_value_can_be_an_input),
        op_test(narrow_floats_keep_their_dtype),
        op_test(slopes_of_narrow_floats_do_not_overflow_on_the_way),
        op_test(what_a_mask_hides_has_no_effect),
        op_test(each_example_can_have_its_gradient),
        cmocka_unit_test(a_gradient_has_the_structure_of_its_model),
        cmocka_unit_test(the_order_of_tracing_does_not_matter),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
