/* Derivatives with respect to Vars. */
#include "transform/transform.h"

static bool check_floats(tg_trace *trace, const char *op, const tg_var *vars, int count) {
    const tg_fact *facts = tgi_facts_of(trace, op, vars, count);
    for (int i = 0; facts && i < count; i++)
        if (!tg_dtype_is_float(facts[i].dtype))
            tg_trace_fail(trace, TG_ERROR_SHAPE, op, "only floats have derivatives, and not %s",
                          tgi_fact_name(&facts[i]).text);
    return tgi_trace_ok(trace);
}

/* Tangents or cotangents, in the dtypes of the values that they belong to. NULL after an error. */
static tg_var *seeds_for(tg_trace *trace, const char *op, const tg_var *values, const tg_var *given,
                         int count) {
    tg_var *seeds = check_floats(trace, op, values, count) && tgi_facts_of(trace, op, given, count)
                        ? tgi_new_vars(trace, count)
                        : NULL;
    for (int i = 0; seeds && i < count; i++) {
        const tg_shape shapes[] = {tg_var_shape(values[i]), tg_var_shape(given[i])};
        if (!tgi_guard_shapes(trace, &shapes[0], &shapes[1], -1))
            tgi_fail_pair(op, "a value and its tangent differ in shape", values[i], given[i]);
        seeds[i] = tg_cast(given[i], tg_var_dtype(values[i]));
    }
    return tgi_trace_ok(trace) ? seeds : NULL;
}

static void pull_back_or_zeros(tg_trace *trace, const tg_var *outputs, const tg_var *cotangents,
                               int output_count, const tg_var *inputs, tg_var *gradients,
                               int input_count) {
    /* The caller may have given one array for both. */
    tg_var *found = tgi_new_vars(trace, input_count);
    if (found)
        tgi_pull_back(trace, outputs, cotangents, output_count, inputs, found, input_count);
    for (int i = 0; found && i < input_count; i++)
        gradients[i] = tgi_or_zeros(found[i], inputs[i]);
}

static tg_trace *trace_of_lists(const char *op, const tg_var *a, int a_count, const tg_var *b,
                                int b_count, const tg_var *results) {
    tg_trace *trace = tgi_any_trace(a, a_count);
    trace = trace ? trace : tgi_any_trace(b, b_count);
    if (!results)
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "a list of Vars is missing");
    return trace;
}

void tg_vjp(const tg_var *outputs, const tg_var *cotangents, int output_count, const tg_var *inputs,
            tg_var *gradients, int input_count) {
    tg_trace *trace = trace_of_lists("vjp", outputs, output_count, inputs, input_count, gradients);
    const tg_var *seeds = seeds_for(trace, "vjp", outputs, cotangents, output_count);
    if (seeds && check_floats(trace, "vjp", inputs, input_count))
        pull_back_or_zeros(trace, outputs, seeds, output_count, inputs, gradients, input_count);
    tgi_fail_outputs(trace, gradients, input_count);
}

/* A vjp is linear in its cotangents, so differentiating it by them transposes it. */
void tg_jvp(const tg_var *inputs, const tg_var *tangents, int input_count, const tg_var *outputs,
            tg_var *output_tangents, int output_count) {
    tg_trace *trace =
        trace_of_lists("jvp", inputs, input_count, outputs, output_count, output_tangents);
    const tg_var *seeds = seeds_for(trace, "jvp", inputs, tangents, input_count);
    tg_var *cotangents = seeds && check_floats(trace, "jvp", outputs, output_count)
                             ? tgi_new_vars(trace, output_count + input_count)
                             : NULL;
    for (int i = 0; cotangents && i < output_count; i++)
        cotangents[i] = tgi_alias(tgi_zeros_like(outputs[i]));
    if (cotangents) {
        tg_var *gradients = cotangents + output_count;
        pull_back_or_zeros(trace, outputs, cotangents, output_count, inputs, gradients,
                           input_count);
        pull_back_or_zeros(trace, gradients, seeds, input_count, cotangents, output_tangents,
                           output_count);
    }
    tgi_fail_outputs(trace, output_tangents, output_count);
}

tg_var tgi_loss_cotangent(tg_var loss) {
    const tg_fact *fact = tgi_operand("grad", loss);
    if (!fact)
        return tgi_failed_var(loss.trace);
    if (!tg_dtype_is_float(fact->dtype) || !tgi_dim_is(tg_shape_count(fact->shape), 1))
        return tg_trace_fail(loss.trace, TG_ERROR_SHAPE, "grad",
                             "the loss must be one float, not %s", tgi_fact_name(fact).text);
    return tg_full(loss.trace, fact->dtype, fact->shape, 1);
}

tg_var tg_grad_var(tg_var loss, tg_var x) {
    const tg_var vars[] = {loss, x};
    tg_trace *trace = tgi_any_trace(vars, 2);
    const tg_var one = tgi_loss_cotangent(loss);
    tg_var gradient = tgi_failed_var(trace);
    if (check_floats(trace, "grad", vars, 2))
        pull_back_or_zeros(trace, &loss, &one, 1, &x, &gradient, 1);
    return gradient;
}
