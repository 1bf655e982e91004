#include "runtime/runtime.h"

/* Comparing a few names is quicker than hashing one. */
enum { FEW_PORTS = 16 };

static void index_names(tg_plan *plan, tgi_table *names, const tg_port *ports, int count,
                        tg_error *err) {
    for (int i = 0; count > FEW_PORTS && i < count && !err->code; i++)
        tgi_table_add(names, &plan->schedule.pool.allocator, tgi_hash_string(0, ports[i].name),
                      (size_t)i, err);
}

tg_plan *tgi_compile(const tg_graph *graph, tgi_target target, tg_error *err) {
    const tg_allocator *allocator = tgi_graph_allocator(graph);
    tg_plan *plan = tgi_alloc(allocator, 1, sizeof *plan, err);
    if (!plan)
        return NULL;
    plan->references = 1;
    plan->schedule.pool.allocator = *allocator;
    if (target.device)
        tgi_ref(&target.device->references);
    else
        target.device = tg_device_new(&(tg_device_options){.allocator = *allocator}, err);
    plan->device = target.device;
    const uint64_t failures = tgi_dims_failures(graph->program->dims);
    if (plan->device && tgi_schedule_build(&plan->schedule, graph, &target, err)) {
        const tgi_program *program = plan->schedule.graph->program;
        index_names(plan, &plan->input_names, program->inputs, program->input_count, err);
        index_names(plan, &plan->output_names, program->outputs, program->output_count, err);
    }
    if (tgi_dims_check_memory(graph->program->dims, failures, err))
        return plan;
    tg_plan_free(plan);
    return NULL;
}

tg_plan *tg_compile(const tg_graph *graph, const tg_compile_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_compile_options defaults = {0};
    options = options ? options : &defaults;
    if ((unsigned)options->precision > TG_PRECISION_FAST)
        tg_fail(err, TG_ERROR_ARGUMENT, "%d is not a precision", (int)options->precision);
    const tgi_target target = {options->device, options->precision, options->reference};
    return TGI_REQUIRE(graph, err) ? tgi_compile(graph, target, err) : NULL;
}

void tg_plan_free(tg_plan *plan) {
    if (!plan || !tgi_unref(&plan->references))
        return;
    const tg_allocator allocator = plan->schedule.pool.allocator;
    tgi_table_free(&plan->input_names, &allocator);
    tgi_table_free(&plan->output_names, &allocator);
    tgi_schedule_clear(&plan->schedule);
    tg_device_free(plan->device);
    tgi_free(&allocator, plan);
}
