/* A runner's lifetime. */
#include "runtime/runtime.h"

static bool has_dims(const tg_op *op) {
    for (int i = 0; op && i < op->attr_count; i++)
        if (op->attrs[i].type == TG_ATTR_DIMS)
            return true;
    return false;
}

static void make_call(tg_runner *runner, size_t index, tg_error *err) {
    const tgi_step *step = &runner->schedule->steps.items[index];
    const tg_view **views =
        tgi_pool_alloc(&runner->pool, (size_t)step->operand_count + (size_t)step->result_count,
                       sizeof *views, err);
    if (!views)
        return;
    for (int i = 0; i < step->operand_count; i++)
        views[i] = &runner->views[step->operands[i]->index];
    for (int i = 0; i < step->result_count; i++)
        views[step->operand_count + i] = &runner->views[step->results[i]->index];
    runner->calls[index] =
        (tgi_call){.step = step,
                   .device = runner->plan->device,
                   .attrs = has_dims(step->op)
                                ? tgi_pool_copy(&runner->pool, step->attrs,
                                                (size_t)step->op->attr_count, sizeof(tg_attr), err)
                                : step->attrs,
                   .operands = views,
                   .results = views + step->operand_count,
                   .queue = runner->on_device.queue,
                   .index = (int)index};
    runner->profile[index] =
        (tg_profile_entry){.name = step->name, .ops = step->ops, .kernel = step->kernel_name};
    if (runner->remote && tgi_runs_on_host(step))
        runner->profile[index].kernel = "reference, on the cpu";
}

static void take_defaults(tg_runner *runner) {
    const tgi_schedule *schedule = runner->schedule;
    for (int i = 0; i < runner->program->input_count; i++) {
        const tgi_buffer *buffer = &schedule->buffers.items[schedule->inputs[i]->buffer];
        runner->inputs[i].given = tg_tensor_info(buffer->tensor);
        runner->inputs[i].given.data = buffer->data;
    }
    for (size_t i = 0; i < schedule->states.count; i++)
        runner->states[i] =
            tgi_tensor_retain(schedule->graph->bindings[schedule->states.items[i].node]);
}

static bool allocate_tables(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    const tgi_program *program = runner->program;
    tgi_pool *pool = &runner->pool;
    runner->inputs =
        tgi_pool_alloc(pool, (size_t)program->input_count, sizeof *runner->inputs, err);
    runner->output_buffers =
        tgi_pool_alloc(pool, (size_t)program->output_count, sizeof(tg_view), err);
    runner->extents = tgi_pool_alloc(pool, (size_t)program->output_count + schedule->states.count,
                                     sizeof *runner->extents, err);
    runner->states = tgi_pool_alloc(pool, schedule->states.count, sizeof *runner->states, err);
    runner->matched =
        tgi_pool_alloc(pool, (size_t)program->node_count, sizeof *runner->matched, err);
    runner->sizes = tgi_pool_alloc(pool, schedule->expression_limit, sizeof *runner->sizes, err);
    runner->views = tgi_pool_alloc(pool, schedule->values.count, sizeof *runner->views, err);
    runner->offsets = tgi_pool_alloc(pool, schedule->values.count, sizeof *runner->offsets, err);
    runner->slots = tgi_pool_alloc(pool, (size_t)schedule->slot_count + 1, sizeof(tgi_slot), err);
    runner->calls = tgi_pool_alloc(pool, schedule->steps.count, sizeof *runner->calls, err);
    runner->turns = tgi_pool_alloc(pool, schedule->steps.count, sizeof *runner->turns, err);
    runner->is_empty = tgi_pool_alloc(pool, schedule->steps.count, sizeof *runner->is_empty, err);
    runner->profile = tgi_pool_alloc(pool, schedule->steps.count, sizeof *runner->profile, err);
    return runner->profile != NULL;
}

tg_runner *tg_runner_new(const tg_plan *plan, const tg_runner_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    tg_runner *runner = TGI_REQUIRE(plan, err)
                            ? tgi_alloc(&plan->schedule.pool.allocator, 1, sizeof *runner, err)
                            : NULL;
    if (!runner)
        return NULL;
    const tgi_schedule *schedule = &plan->schedule;
    runner->plan = (tg_plan *)plan;
    tgi_ref(&runner->plan->references);
    runner->schedule = schedule;
    runner->program = schedule->graph->program;
    runner->pool.allocator = schedule->pool.allocator;
    runner->remote = plan->device->backend->remote;
    runner->profiles = options && options->profile;
    if (allocate_tables(runner, err))
        take_defaults(runner);
    if (runner->remote)
        tgi_remote_open(runner, err);
    for (size_t i = 0; !err->code && i < schedule->steps.count; i++)
        make_call(runner, i, err);
    for (size_t i = 0; !err->code && i < schedule->values.count; i++) {
        const tgi_buffer_kind kind =
            schedule->buffers.items[schedule->values.items[i]->buffer].kind;
        if (kind != TGI_BUFFER_WORK && kind != TGI_BUFFER_CONSTANT)
            (void)TGI_PUSH(&runner->pool.allocator, &runner->outside_values, (int)i, err);
    }
    if (!err->code)
        return runner;
    tg_runner_free(runner);
    return NULL;
}

tg_runner *tg_runner_from_graph(const tg_graph *graph, const tg_compile_options *options,
                                tg_error *err) {
    tg_plan *plan = tg_compile(graph, options, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_plan_free(plan);
    return runner;
}

void tg_runner_free(tg_runner *runner) {
    if (!runner)
        return;
    const tg_allocator allocator = runner->pool.allocator;
    if (runner->remote)
        tgi_remote_close(runner);
    for (int i = 0; runner->inputs && i < runner->program->input_count; i++)
        tgi_block_free(runner, &runner->inputs[i].copy);
    for (size_t i = 0; runner->states && i < runner->schedule->states.count; i++)
        tgi_tensor_release(runner->states[i]);
    tgi_block_free(runner, &runner->workspace);
    tgi_free(&allocator, runner->outside_values.items);
    tgi_pool_clear(&runner->pool);
    tg_plan_free(runner->plan);
    tgi_free(&allocator, runner);
}

void tgi_block_free(const tg_runner *runner, tgi_block *block) {
    if (!runner->remote || block->space == TGI_HOST_SPACE)
        tgi_free_aligned(&runner->pool.allocator, block->data);
    else if (block->data && block->space == TGI_DEVICE_SPACE)
        runner->remote->release(runner->plan->device, block->data);
    else if (block->data)
        runner->remote->release_host(runner->plan->device, block->data);
    *block = (tgi_block){.space = block->space};
}

bool tgi_block_grow(const tg_runner *runner, tgi_block *block, size_t size, tg_error *err) {
    if (block->data && size <= block->size)
        return true;
    /* Freeing first keeps the peak low. Headroom keeps a size that creeps up from growing each run.
     */
    const size_t grown = block->size + block->size / 4;
    tgi_block_free(runner, block);
    /* A device that is too full for the headroom may still hold what is needed. */
    if (block->space == TGI_DEVICE_SPACE && grown > size && !err->code &&
        tgi_block_grow(runner, block, grown, &(tg_error){0}))
        return true;
    size = size > grown || block->space == TGI_DEVICE_SPACE ? size : grown;
    if (block->space == TGI_HOST_SPACE)
        block->data = tgi_alloc_aligned(&runner->pool.allocator, size, err);
    else if (block->space == TGI_DEVICE_SPACE)
        block->data = runner->remote->allocate(runner->plan->device, size, err);
    else
        block->data = runner->remote->allocate_host(runner->plan->device, size, err);
    block->size = block->data ? size : 0;
    return block->data != NULL;
}

const tg_profile_entry *tg_runner_profile(const tg_runner *runner, size_t *count) {
    if (count)
        *count = runner ? runner->schedule->steps.count : 0;
    return runner ? runner->profile : NULL;
}
