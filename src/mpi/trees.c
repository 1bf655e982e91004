/* Collectives over trees. Each message costs a wait, so the leaves of one dtype travel together. */
#include <tgraph/distributed.h>
#include <tgraph/tgraph.h>

typedef enum collective { SUM, MEAN, BROADCAST } collective;

typedef struct bundle {
    tg_var *parts;
    int count;
    tg_var result;
    tg_dim next; /* the place of the next leaf in it */
} bundle;

typedef struct shipment {
    tg_trace *trace;
    bundle bundles[TG_F64 + 1]; /* by dtype */
} shipment;

static tg_var var_of(const shipment *self, const tg_leaf *leaf) {
    if (!leaf->tensor)
        return leaf->var;
    return tg_tensor_is_mutable(leaf->tensor) ? tg_param(self->trace, leaf->tensor) : tg_none();
}

static tg_leaf pack(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path;
    shipment *self = context;
    const tg_var var = var_of(self, leaves);
    if (tg_is_none(var))
        return leaves[0];
    if (var.trace != self->trace)
        tg_fail(err, TG_ERROR_ARGUMENT, "the leaf holds no Var of this trace");
    const tg_shape shape = tg_var_shape(var);
    bundle *own = &self->bundles[tg_var_dtype(var)];
    if (own->parts)
        own->parts[own->count] = tg_reshape(var, TG_SHAPE(tg_shape_count(shape)));
    own->count++;
    return leaves[0];
}

static tg_leaf unpack(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path, (void)err;
    shipment *self = context;
    const tg_var var = var_of(self, leaves);
    if (tg_is_none(var))
        return leaves[0];
    const tg_shape shape = tg_var_shape(var);
    bundle *own = &self->bundles[tg_var_dtype(var)];
    const tg_var part = tg_narrow(own->result, 0, own->next, tg_shape_count(shape));
    own->next = tg_dim_add(own->next, tg_shape_count(shape));
    return (tg_leaf){.var = tg_reshape(part, shape)};
}

static tg_tree *ship(tg_trace *trace, const tg_tree *tree, collective kind, MPI_Comm communicator,
                     int root) {
    tg_error err = {0};
    tg_arena *arena = tg_trace_arena(trace);
    shipment self = {trace};
    /* The first pass only counts. */
    tg_tree_map(arena, &tree, 1, pack, &self, &err);
    for (bundle *own = self.bundles; own <= self.bundles + TG_F64; own++)
        *own = (bundle){tg_arena_alloc(arena, (size_t)own->count * sizeof(tg_var), &err)};
    tg_tree_map(arena, &tree, 1, pack, &self, &err);
    for (bundle *own = self.bundles; own <= self.bundles + TG_F64; own++) {
        if (!own->count)
            continue;
        const tg_var all = tg_concat(own->parts, own->count, 0);
        own->result = kind == SUM    ? tg_mpi_sum(all, communicator)
                      : kind == MEAN ? tg_mpi_mean(all, communicator)
                                     : tg_mpi_broadcast(all, communicator, root);
    }
    tg_tree *result = tg_tree_map(arena, &tree, 1, unpack, &self, &err);
    if (err.code)
        tg_trace_fail(trace, err.code, "a collective", "%s", err.message);
    return tg_trace_error(trace)->code ? NULL : result;
}

tg_tree *tg_mpi_sum_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator) {
    return ship(trace, tree, SUM, communicator, 0);
}

tg_tree *tg_mpi_mean_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator) {
    return ship(trace, tree, MEAN, communicator, 0);
}

tg_tree *tg_mpi_broadcast_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator,
                               int root) {
    return ship(trace, tree, BROADCAST, communicator, root);
}
