/* Lets the kernels of gradients write where the step after them would. */
#include "gpu/cuda/merge.h"
#include "gpu/shared.h"
#include "graph/dim.h"
#include "ops/backward.h"

/* The map before the commit that alone reads `result`, or NULL. */
static tgi_step *sole_map(const tgi_merger *self, const tgi_value *result) {
    tgi_step *map = self->uses[result->buffer].reader;
    return tgi_is_private(self, result) && map->kernel && map->kind == TGI_STEP_MAP &&
                   map < self->schedule->steps.items + self->schedule->first_commit
               ? map
               : NULL;
}

/* A norm's gradient mostly joins that of a residual. */
static void take_addend(tgi_merger *self, tgi_step *norm) {
    tgi_step *add = sole_map(self, norm->results[0]);
    if (!add || add->operand_count != 2 || add->formula->term_count != 1 ||
        add->formula->terms[0].op != TGI_ADD)
        return;
    const tgi_value *addend = add->operands[add->operands[0]->buffer == norm->results[0]->buffer];
    const tgi_step *writer = self->uses[addend->buffer].writer;
    if ((writer && writer >= norm) ||
        !tgi_shape_equal(&add->results[0]->shape, &norm->results[0]->shape) ||
        !tgi_value_has_layout(add->operands[0], TGI_DENSE) ||
        !tgi_value_has_layout(add->operands[1], TGI_DENSE))
        return;
    const tgi_value *all[] = {norm->operands[0], norm->operands[1],
                              norm->operands[2], [TGI_NORM_ADDEND] = addend};
    const tgi_value **operands =
        tgi_pool_copy(&self->schedule->pool, all, 1, sizeof all, self->emitter.err);
    if (!operands)
        return;
    norm->operands = operands;
    norm->operand_count++;
    norm->results[0] = add->results[0];
    norm->ops = tgi_join_ops(self, norm->ops, add->ops);
    self->uses[add->results[0]->buffer].writer = norm;
    add->kernel = NULL;
}

/* The gradients of queries, keys and values are often the parts of one projection's. */
static void skip_copy(tgi_merger *self, const tgi_value **result) {
    static const tg_shape by_token = {4, {{0}, {2}, {1}, {3}}};
    tgi_step *copy = sole_map(self, *result);
    if (!copy || copy->formula->term_count)
        return;
    const tgi_value *from = copy->operands[0];
    tgi_value stored = **result, to = *copy->results[0];
    const bool is_swapped = !tgi_value_has_layout(&stored, TGI_DENSE);
    if (is_swapped)
        tgi_value_transpose(&stored, &by_token);
    if (!tgi_value_has_layout(&stored, TGI_DENSE) || !tgi_value_has_layout(from, TGI_DENSE) ||
        !tg_dim_equal(tg_shape_count(from->shape), tg_shape_count(stored.shape)) ||
        !tgi_value_reshape(&to, &stored.shape) || !tgi_value_has_layout(&to, TGI_ROWS))
        return;
    if (is_swapped)
        tgi_value_transpose(&to, &by_token);
    *result = tgi_emit_view(&self->emitter, to);
    copy->kernel = NULL;
}

void tgi_forward_gradients(tgi_merger *self) {
    const tgi_schedule *schedule = self->schedule;
    for (size_t at = self->first; !self->emitter.err->code && at < schedule->first_commit; at++) {
        tgi_step *step = &schedule->steps.items[at];
        if (step->op == &tgi_op_norm_backward)
            take_addend(self, step);
        for (int i = 0; step->op == &tgi_op_attention_backward && i < step->result_count; i++)
            skip_copy(self, &step->results[i]);
    }
}
