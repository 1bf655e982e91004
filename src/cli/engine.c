#include "engine.h"

static void free_device(void *device) {
    tg_device_free(device);
}

static void free_runner(void *runner) {
    tg_runner_free(runner);
}

engine open_engine(request *job, target where) {
    const tg_device_options options = {where.device, job->threads, where.tier};
    tg_device *device = tg_device_new(&options, job->err);
    if (!tg_arena_defer(job->arena, free_device, device, job->err))
        return (engine){.device = "", .precision = ""};
    int precision = REFERENCE_KERNELS;
    while (precision && precision_names[precision] != where.precision)
        precision--;
    const bool is_reference = precision == REFERENCE_KERNELS;
    return (engine){{device, is_reference ? TG_PRECISION_EXACT : precision, is_reference},
                    tg_device_description(device),
                    precision_names[precision]};
}

/* A part of the graph lacks some inputs, and compiling may drop a state that nothing needs. */
tg_runner *start_runner(request *job, tg_arena *arena, const engine *on, const tg_graph *graph,
                        const feed *given, tg_tensor **state) {
    tg_plan *plan = tg_compile(graph, &on->options, job->err);
    tg_runner *runner = tg_runner_new(plan, &(tg_runner_options){job->profile}, job->err);
    tg_plan_free(plan);
    tg_arena_defer(arena, free_runner, runner, job->err);
    for (int i = 0; i < tg_graph_input_count(given->graph) && !job->err->code; i++) {
        tg_error err = {0};
        if (given->inputs[i].dtype)
            tg_set_input(runner, tg_graph_input_at(given->graph, i)->name, given->inputs[i], &err);
        pass_on_unless_absent(job, &err);
    }
    for (int i = 0; i < tg_graph_node_count(given->graph) && !job->err->code; i++) {
        if (!given->states[i].dtype)
            continue;
        tg_error err = {0};
        tg_tensor *zeros = tg_tensor_mutable(arena, given->states[i], &err);
        tg_set_state(runner, tg_graph_node_at(given->graph, i)->name, tg_buffer(arena, zeros, &err),
                     &err);
        pass_on_unless_absent(job, &err);
        if (state)
            state[i] = zeros;
    }
    return job->err->code ? NULL : runner;
}
