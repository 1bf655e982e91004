/* Inputs for graphs that are timed or compared without files. */
#include "inputs.h"

#include <string.h>

enum { LAST_AXIS = -1, AXIS_ATTRIBUTE = -2 };

/* An operand that indexes another. */
typedef struct index_use {
    const char *op;
    int indices, table;
    int axis; /* of the table */
} index_use;

static const index_use index_uses[] = {
    {"lookup", 0, 1, 0},
    {"project_gathered", 1, 2, 0},
    {"cache_append", 2, 0, 2},
    {"take", 1, 0, AXIS_ATTRIBUTE},
    {"gather", 1, 0, AXIS_ATTRIBUTE},
    {"scatter", 1, 0, AXIS_ATTRIBUTE},
    {"scatter_add", 1, 0, AXIS_ATTRIBUTE},
    {"cross_entropy", 1, 0, LAST_AXIS},
};

static bool keeps_values(const tg_node *node) {
    static const char *const ops[] = {"cast",  "reshape", "broadcast", "transpose",
                                      "slice", "concat",  "identity"};
    for (size_t i = 0; i < COUNT(ops); i++)
        if (!strcmp(node->op->name, ops[i]))
            return true;
    return false;
}

/* How many places `use` can pick from. One of a size that only a run knows has at least one. */
static int64_t place_count(const feed *given, const tg_node *node, const index_use *use) {
    const tg_outlet table = node->inputs[use->table];
    const tg_shape *shape = &tg_graph_fact(given->graph, table)->shape;
    const int axis = use->axis == AXIS_ATTRIBUTE ? (int)node->attrs[0].integer
                     : use->axis == LAST_AXIS    ? shape->rank - 1
                                                 : use->axis;
    const tg_dim size = shape->dims[axis];
    if (given->states[table.node].dtype)
        return given->states[table.node].shape[axis];
    return tg_dim_is_known(size) && size.value ? size.value : 1;
}

/* The smallest axis that the input at `start` indexes; 0 if it indexes none. */
static int64_t index_limit(request *job, const feed *given, int start) {
    const int count = tg_graph_node_count(given->graph);
    bool *is_copy = tg_arena_alloc(job->arena, (size_t)count, job->err);
    if (!is_copy)
        return 0;
    is_copy[start] = true;
    int64_t limit = 0;
    for (int i = start + 1; i < count; i++) {
        const tg_node *node = tg_graph_node_at(given->graph, i);
        for (int slot = 0; slot < node->input_count; slot++)
            is_copy[i] |= is_copy[node->inputs[slot].node] && keeps_values(node);
        for (const index_use *use = index_uses; use < index_uses + COUNT(index_uses); use++) {
            if (strcmp(use->op, node->op->name) != 0 || !is_copy[node->inputs[use->indices].node])
                continue;
            const int64_t places = place_count(given, node, use);
            limit = limit && limit < places ? limit : places;
        }
    }
    return limit;
}

static double next_fraction(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (double)(*seed >> 40) / (1 << 24);
}

/* Floats are random, and so are bytes, as pixels. Indices count up. Masks and the rest are ones. */
tg_view generate_input(request *job, const feed *given, int node, tg_view info) {
    const tg_view values = tg_tensor_view(tg_tensor_mutable(job->arena, info, job->err), job->err);
    const bool is_float = tg_dtype_is_float(info.dtype);
    const bool is_image = info.dtype == TG_U8 && info.rank >= 3;
    int64_t limit = is_float ? 0 : index_limit(job, given, node);
    if (tg_dtype_size(info.dtype) < 4 && limit > INT8_MAX)
        limit = INT8_MAX;
    const int64_t count = tg_view_count(values);
    uint64_t seed = (uint64_t)node << 32;
    enum { PIECE = 1024 };
    for (int64_t done = 0; done < count && !job->err->code; done += PIECE) {
        double piece[PIECE];
        const int64_t length = count - done < PIECE ? count - done : PIECE;
        for (int64_t i = 0; i < length; i++)
            piece[i] = is_float   ? 2 * next_fraction(&seed) - 1
                       : limit    ? (double)((done + i) % limit)
                       : is_image ? 256 * next_fraction(&seed)
                                  : 1;
        char *place = (char *)values.data + (size_t)done * tg_dtype_size(info.dtype);
        tg_view_copy(TG_VIEW(place, info.dtype, length), TG_VIEW(piece, TG_F64, length), job->err);
    }
    return values;
}
