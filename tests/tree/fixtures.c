#include "tree/fixtures.h"

#include "base/writer.h"
#include "tree/tree.h"

static char text[8192];

tg_tensor *filled(tg_arena *arena, int count, float value, tg_error *err) {
    tg_view view = TG_VIEW(&value, TG_F32, count);
    view.strides[0] = 0;
    return tg_tensor_constant(arena, view, err);
}

tg_tensor *add_parameter(tg_arena *arena, tg_tree *tree, const char *path, int count, float value,
                         tg_error *err) {
    tg_tensor *tensor = filled(arena, count, value, err);
    tg_tree_set(tree, path, tg_parameter(arena, tensor, err), err);
    return tensor;
}

tg_tree *quantized_layer(tg_arena *arena, tg_quant quant, tg_error *err) {
    static const uint32_t codes[2][16];
    static const float factors[2][2];
    tg_tree *layer = tg_record(arena, err);
    const tg_view weight = TG_VIEW(codes, TG_U32, 2, 64 * quant.bits / 32);
    const tg_view scales = TG_VIEW(factors, TG_F32, 2, 64 / quant.group_size);
    tg_tree_set(layer, "weight", tg_buffer(arena, tg_tensor_constant(arena, weight, err), err),
                err);
    tg_tree_set(layer, "scales", tg_buffer(arena, tg_tensor_constant(arena, scales, err), err),
                err);
    tg_tree_set(layer, "biases", tg_buffer(arena, tg_tensor_constant(arena, scales, err), err),
                err);
    const tg_static format = {TG_STATIC_QUANT, .quant = quant};
    tg_tree_set(layer, "quant", tg_static_field(arena, format, err), err);
    return layer;
}

tg_tree *sample_model(tg_arena *arena, tg_error *err) {
    tg_tree *model = tg_record(arena, err);
    tg_tensor *embedding = add_parameter(arena, model, "embed.weight", 8, 1, err);
    tg_tree_set(model, "layers", tg_list(arena, err), err);
    add_parameter(arena, model, "layers.0.weight", 4, 2, err);
    tg_tree *bias = tg_parameter(arena, filled(arena, 2, 3, err), err);
    tg_tree_set(model, "layers.0.bias", tg_optional(arena, bias, err), err);
    add_parameter(arena, model, "layers.1.weight", 4, 4, err);
    tg_tree_set(model, "layers.1.bias", tg_optional(arena, NULL, err), err);

    tg_tree *norm = tg_sorted_map(arena, err);
    tg_tree_set(norm, "training", tg_mode(arena, true, err), err);
    tg_tree_set(norm, "mean", tg_buffer(arena, filled(arena, 2, 5, err), err), err);
    tg_tree_set(model, "norm", tg_variant(arena, "batch", norm, err), err);

    tg_tree *pair[] = {tg_array(arena, filled(arena, 1, 6, err), err), NULL};
    pair[1] = tg_static_field(arena, (tg_static){TG_STATIC_STRING, .string = "gelu"}, err);
    tg_tree_set(model, "pair", tg_tuple(arena, pair, 2, err), err);
    tg_tree_set(model, "head.weight", tg_parameter(arena, embedding, err), err);
    return model;
}

double first_value(const tg_tree *tree, const char *path) {
    tg_error err = {0};
    const tg_view view = tg_tensor_view(tg_tree_tensor(tree, path, &err), &err);
    assert_ok(&err);
    return tg_view_get(view, 0);
}

static tg_visit_action note(void *context, const char *path, const char *what, const char *detail) {
    tgi_writer *writer = context;
    tgi_write(writer, "%s%s%s%s%s", writer->length ? " " : "", path, *path && *what ? ":" : "",
              what, detail);
    return TG_CONTINUE;
}

static tg_visit_action note_leaf(void *context, const char *path, const tg_leaf *leaf) {
    return note(context, path, leaf->frozen ? "frozen" : tgi_kind_name(leaf->kind), "");
}

static tg_visit_action note_path(void *context, const char *path, const tg_leaf *leaf) {
    (void)leaf;
    return note(context, path, "", "");
}

static tg_visit_action note_enter(void *context, const char *path, tg_kind kind, size_t count) {
    note(context, path, tgi_kind_name(kind), "");
    tgi_write(context, "%zu{", count);
    return TG_CONTINUE;
}

static tg_visit_action note_exit(void *context, const char *path, tg_kind kind) {
    (void)path, (void)kind;
    return note(context, "", "}", "");
}

static tg_visit_action note_variant(void *context, const char *path, const char *tag) {
    return note(context, path, "#", tag);
}

static tg_visit_action note_mode(void *context, const char *path, bool training) {
    return note(context, path, training ? "train" : "eval", "");
}

static tg_visit_action note_static(void *context, const char *path, const tg_static *value) {
    (void)value;
    return note(context, path, "static", "");
}

static const char *walked(const tg_tree *tree, tg_visitor visitor) {
    tg_error err = {0};
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    visitor.context = &writer;
    tg_visit(tree, &visitor, &err);
    assert_ok(&err);
    return text;
}

const char *events_of(const tg_tree *tree) {
    return walked(
        tree, (tg_visitor){note_leaf, note_enter, note_exit, note_variant, note_mode, note_static});
}

const char *leaves_of(const tg_tree *tree) {
    return walked(tree, (tg_visitor){.leaf = note_path});
}

const char *path_of(const tg_tree *tree) {
    assert_non_null(tree);
    tg_tree_path(tree, text, sizeof text);
    return text;
}
