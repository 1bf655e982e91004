/* The gradient of a loss over a tree. */
#include "transform/transform.h"

#include <tgraph/tree_ops.h>

typedef struct zero_source {
    tgi_source source;
    tg_allocator allocator;
} zero_source;

static bool read_zeros(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)source, (void)offset, (void)err;
    memset(to, 0, size);
    return true;
}

static void destroy_zeros(tgi_source *source) {
    const tg_allocator allocator = ((zero_source *)source)->allocator;
    tgi_free(&allocator, source);
}

static const tgi_source_type zeros_type = {read_zeros, destroy_zeros};

typedef struct tree_gradient {
    tg_trace *trace;
    TGI_ARRAY(tg_var) inputs;
    tg_var *gradients;
    size_t next;
    zero_source *zeros;
} tree_gradient;

static bool is_differentiated(const tg_leaf *leaf) {
    const tg_dtype dtype = leaf->tensor ? leaf->tensor->info.dtype : tg_var_dtype(leaf->var);
    return leaf->kind != TG_BUFFER && !leaf->frozen && tg_dtype_is_float(dtype);
}

static tg_leaf collect(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path;
    tree_gradient *self = context;
    if (!leaves->tensor)
        tgi_check_operands(self->trace, "grad", &leaves->var, 1);
    if (is_differentiated(leaves))
        (void)TGI_PUSH(&self->trace->allocator, &self->inputs,
                       leaves->tensor ? tg_param(self->trace, leaves->tensor) : leaves->var, err);
    return leaves[0];
}

/* Each Var is a node of its own, since a tree would take one under two paths for a tie. */
static tg_leaf replace(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path;
    tree_gradient *self = context;
    if (is_differentiated(leaves)) {
        const tg_var input = self->inputs.items[self->next];
        const tg_var found = self->gradients[self->next++];
        return (tg_leaf){.var = tgi_alias(tgi_or_zeros(found, input))};
    }
    if (!leaves->tensor)
        return (tg_leaf){.var = tgi_alias(tgi_zeros_like(leaves->var))};
    tg_tensor *zeros = tgi_tensor_from_source(self->trace->heap, &leaves->tensor->info,
                                              &self->zeros->source, 0, err);
    return (tg_leaf){.tensor = tgi_arena_adopt(self->trace->arena, zeros, err)};
}

/* All zeros would train nothing, and most often mean that the loss came from another tree. */
static void refuse_no_gradient(const tree_gradient *self) {
    for (size_t i = 0; i < self->inputs.count; i++)
        if (!tg_is_none(self->gradients[i]))
            return;
    tg_trace_fail(self->trace, TG_ERROR_ARGUMENT, "grad",
                  "the loss depends on no trainable leaf of the tree");
}

tg_tree *tg_grad(tg_var loss, const tg_tree *model) {
    tg_trace *trace = loss.trace;
    const tg_var one = tgi_loss_cotangent(loss);
    tg_arena *arena = tg_trace_arena(trace);
    if (!arena || !TGI_REQUIRE(model, &trace->error))
        return NULL;
    tree_gradient self = {.trace = trace};
    tg_tree_map(arena, &model, 1, collect, &self, &trace->error);
    self.gradients = tgi_new_vars(trace, (int)self.inputs.count);
    self.zeros = tgi_alloc(&trace->allocator, 1, sizeof *self.zeros, &trace->error);
    tg_tree *gradients = NULL;
    if (self.zeros) {
        *self.zeros = (zero_source){{&zeros_type, 1}, trace->allocator};
        tgi_pull_back(trace, &loss, &one, 1, self.inputs.items, self.gradients,
                      (int)self.inputs.count);
        refuse_no_gradient(&self);
        gradients = tg_tree_map(arena, &model, 1, replace, &self, &trace->error);
        tgi_source_release(&self.zeros->source);
    }
    tgi_free(&trace->allocator, self.inputs.items);
    return gradients;
}
