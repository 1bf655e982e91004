/* Each node that is moved leaves a transpose behind it, which its readers look through. */
#include "compile/channels_last.h"

#include "compile/narrow_windows.h"
#include "ops/rules.h"
#include "ops/vision.h"

static bool infer(const tg_inference *inference, tg_error *err) {
    (void)err;
    return tgi_infer_result(inference, inference->inputs[0]->dtype,
                            &inference->attrs[TGI_WINDOW_SIZE].dims);
}

#define CHANNELS_LAST_OP(own_name, original)                                                       \
    {                                                                                              \
        .name = (own_name), TGI_ATTRS(tgi_convolution_attrs), TGI_INPUTS(1, 2), .infer = infer,    \
        .kernel = tgi_refuse_to_fold, .data = &(original)                                          \
    }

const tg_op tgi_channels_last_ops[TGI_WINDOW_KIND_COUNT] = {
    CHANNELS_LAST_OP("convolution", tgi_op_convolution),
    CHANNELS_LAST_OP("convolution_transposed", tgi_op_convolution_transposed),
    CHANNELS_LAST_OP("convolution_weight_gradient", tgi_op_convolution_weight_gradient),
    CHANNELS_LAST_OP("max_pool", tgi_op_max_pool),
    CHANNELS_LAST_OP("max_pool_gradient", tgi_op_max_pool_gradient),
};

tgi_window_kind tgi_window_kind_of(const tg_op *op) {
    tgi_window_kind kind = TGI_CONVOLUTION;
    while (kind < TGI_WINDOW_KIND_COUNT && op != &tgi_channels_last_ops[kind] &&
           op != tgi_channels_last_ops[kind].data)
        kind++;
    return kind;
}

static int moved_axis(int64_t axis, int rank) {
    return axis == 1 ? rank - 1 : (int)axis - (axis > 1);
}

static tg_shape moved_shape(const tg_shape *shape) {
    tg_shape moved = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        moved.dims[moved_axis(axis, shape->rank)] = shape->dims[axis];
    return moved;
}

/* What `var` is a transpose of, if that has its channels last; else none. */
static tg_var source_of(tg_var var) {
    const tg_node *node = tgi_var_fact(var) ? &tgi_var_record(var)->node : NULL;
    if (!node || node->op != &tgi_op_transpose)
        return tg_none();
    const tg_shape *order = &node->attrs[0].dims;
    for (int axis = 0; axis < order->rank; axis++)
        if (order->dims[axis].value != moved_axis(axis, order->rank))
            return tg_none();
    return tgi_var_at(var.trace, node->inputs[0]);
}

/* `var`, as it broadcasts to `rank`, with its channels last. */
static tg_var moved(tg_var var, int rank) {
    if (!tg_var_rank(var))
        return var;
    for (int missing = rank - tg_var_rank(var); missing > 0; missing--)
        var = tg_expand_dims(var, 0);
    return tg_is_none(source_of(var)) ? tgi_move_axis(var, 1, rank - 1) : source_of(var);
}

/* If `var` is the one row of an image, gives that image; else none. */
static tg_var image_of(tg_var var) {
    const tg_node *node = tg_var_rank(var) == 3 ? &tgi_var_record(var)->node : NULL;
    if (!node || node->op != &tgi_op_reshape)
        return tg_none();
    const tg_var image = tgi_var_at(var.trace, node->inputs[0]);
    const tg_shape shape = tg_var_shape(image);
    tg_shape wanted = tg_var_shape(var);
    tgi_shape_insert(&wanted, 1, tg_dim_of(1));
    return tgi_shape_equal(&shape, &wanted) ? image : tg_none();
}

/* After a convolution along a length, elementwise nodes keep its height, so that they can join it.
 */
static tg_var apply_moved(const tg_op *op, const tg_attr *attrs, tg_var *operands, int count) {
    bool keeps_height = false;
    for (int i = 0; i < count && tgi_elementwise_id_of(op) != TGI_ELEMENTWISE_COUNT; i++)
        keeps_height |= !tg_is_none(image_of(operands[i]));
    for (int i = 0; keeps_height && i < count; i++) {
        const tg_var image = image_of(operands[i]);
        if (tg_var_rank(operands[i]))
            operands[i] = tg_is_none(image) ? tg_expand_dims(operands[i], 1) : image;
    }
    const tg_var result = tg_apply_var(op, attrs, operands, count);
    return keeps_height ? tg_squeeze(result, 1) : result;
}

typedef struct mover {
    const tg_graph *graph;
    const tgi_target *target;
} mover;

/* The node's other form, if the back end wants it. */
static const tg_op *wanted_form(const mover *self, const tg_node *node, bool is_moved) {
    const tgi_window_kind kind = tgi_window_kind_of(node->op);
    if (kind == TGI_WINDOW_KIND_COUNT)
        return NULL;
    const tg_fact *facts[] = {tg_graph_fact(self->graph, node->inputs[0]),
                              tg_graph_fact(self->graph, node->inputs[node->input_count - 1])};
    tg_node other = *node;
    other.op = &tgi_channels_last_ops[kind];
    const tgi_kernel *kernel = tgi_choose_kernel(self->target, &other, facts);
    return kernel && (is_moved || kernel == tgi_choose_kernel(self->target, node, facts)) ? other.op
                                                                                          : NULL;
}

static tg_var move_window(const tg_op *op, const tg_node *node, const tg_var *inputs) {
    const tgi_window_kind kind = tgi_window_kind_of(op);
    const bool gives_weight = kind == TGI_CONVOLUTION_WEIGHT_GRADIENT;
    const tg_shape *shape = &node->outputs[0].fact.shape;
    tg_attr attrs[TGI_WINDOW_ATTR_COUNT];
    memcpy(attrs, node->attrs, sizeof attrs);
    attrs[TGI_WINDOW_SIZE].dims = gives_weight ? *shape : moved_shape(shape);
    const tg_var second = inputs[node->input_count - 1];
    const tg_var operands[] = {moved(inputs[0], 4),
                               kind <= TGI_CONVOLUTION_TRANSPOSED ? second : moved(second, 4)};
    const tg_var result = tgi_apply_window(kind, attrs, operands);
    return gives_weight ? result : tgi_move_axis(result, 3, 1);
}

/* Adapts the node's first attribute, or returns false if its op cannot follow the others. */
static bool move_attribute(const tg_node *node, const tg_shape *input, tg_attr *attr) {
    const tg_op *op = node->op;
    const tg_shape *shape = &node->outputs[0].fact.shape;
    if (op == &tgi_op_concat || op == &tgi_op_slice || op == &tgi_op_take || op == &tgi_op_blend) {
        attr->integer = moved_axis(attr->integer, shape->rank);
    } else if (op == &tgi_op_reshape) {
        attr->dims = moved_shape(shape);
        return tg_dim_equal(input->dims[0], shape->dims[0]) &&
               tg_dim_equal(input->dims[1], shape->dims[1]);
    } else if (op == &tgi_op_sum || op == &tgi_op_max || op == &tgi_op_min) {
        /* They stay in ascending order. */
        const tg_shape axes = attr->dims;
        attr->dims.rank = 0;
        for (int axis = 0; axis < shape->rank; axis++)
            for (int i = 0; i < axes.rank; i++)
                if (moved_axis(axes.dims[i].value, shape->rank) == axis)
                    attr->dims.dims[attr->dims.rank++] = tg_dim_of(axis);
    } else {
        return tgi_elementwise_id_of(op) != TGI_ELEMENTWISE_COUNT;
    }
    return true;
}

static bool move_node(void *context, tg_trace *trace, int index, const tg_var *inputs,
                      tg_var *outputs) {
    const mover *self = context;
    const tg_node *node = &self->graph->program->nodes[index];
    const tg_op *op =
        wanted_form(self, node, node->input_count && !tg_is_none(source_of(inputs[0])));
    if (op) {
        outputs[0] = move_window(op, node, inputs);
        return true;
    }
    /* A model's own transpose would otherwise pass for one of ours, and be followed. */
    if (node->op == &tgi_op_transpose && !tg_is_none(source_of(inputs[0]))) {
        const tg_shape *own = &node->attrs[0].dims;
        tg_axes order = {.count = own->rank};
        for (int axis = 0; axis < order.count; axis++)
            order.axes[axis] = moved_axis(own->dims[axis].value, order.count);
        outputs[0] = tg_transpose(source_of(inputs[0]), order);
        return true;
    }
    tg_shape followed = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!tg_is_none(source_of(inputs[i])) && tg_var_rank(inputs[i]) > followed.rank)
            followed = tg_var_shape(inputs[i]);
    tg_attr attrs[TGI_SLICE_STEP + 1] = {0};
    /* A take or a blend follows its x, and its other inputs stay as they are. */
    const bool takes = node->op == &tgi_op_take || node->op == &tgi_op_blend;
    if (followed.rank < 3 || (node->op == &tgi_op_take && tg_var_rank(inputs[1]) != 1) ||
        node->output_count != 1 || node->op->attr_count > (int)TGI_COUNT(attrs))
        return false;
    const int rank = node->outputs[0].fact.shape.rank;
    for (int i = 0; i < node->op->attr_count; i++)
        attrs[i] = node->attrs[i];
    const bool reshapes = node->op == &tgi_op_reshape;
    if ((reshapes ? rank < 2 : rank != followed.rank) || !move_attribute(node, &followed, attrs))
        return false;
    tg_var *operands = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof *operands);
    if (!operands)
        return false;
    for (int i = 0; i < node->input_count; i++)
        operands[i] = takes && i ? inputs[i] : moved(inputs[i], followed.rank);
    outputs[0] =
        tgi_move_axis(apply_moved(node->op, attrs, operands, node->input_count), rank - 1, 1);
    return true;
}

tg_graph *tgi_move_channels_last(const tg_graph *graph, const tgi_target *target, tg_error *err) {
    mover self = {graph, target};
    const tgi_rewriting rewriting = {
        .rule = move_node, .context = &self, .merges_equal_nodes = true};
    for (int i = 0; i < graph->program->node_count; i++)
        if (wanted_form(&self, &graph->program->nodes[i], true))
            return tgi_rewrite(graph, &rewriting, err);
    return tg_graph_clone(graph);
}
