/* A graph's bound tensors as a tree. */
#include "graph/paths.h"
#include "io/graph_format.h"
#include "io/names.h"
#include "ops/ops.h"
#include "tensor/format.h"
#include "transform/uses.h"

static void note_codes(void *context, const tg_tensor *tensor, const tg_node *node, int slot) {
    tgi_formats *formats = context;
    if (node && slot == tgi_weight_slot(node->op) && node->attrs[TGI_WEIGHT_BITS].integer &&
        !tgi_formats_find(formats, tensor).bits &&
        TGI_PUSH(formats->allocator, &formats->quants, tgi_weight_quant(node->attrs), formats->err))
        tgi_ties_add(&formats->codes, formats->allocator, tensor, formats->err);
}

tgi_formats tgi_formats_of(const tg_graph *graph, tg_error *err) {
    tgi_formats formats = {.allocator = tgi_graph_allocator(graph), .err = err};
    tgi_visit_uses(graph, note_codes, &formats);
    return formats;
}

tg_quant tgi_formats_find(const tgi_formats *formats, const tg_tensor *tensor) {
    size_t number = 0;
    return formats->quants.items && tgi_ties_find(&formats->codes, tensor, &number)
               ? formats->quants.items[number]
               : (tg_quant){0};
}

void tgi_formats_free(tgi_formats *formats) {
    tgi_ties_free(&formats->codes, formats->allocator);
    tgi_free(formats->allocator, formats->quants.items);
}

/* Parts that a trace took from all over a tree are no layer, and stay plain leaves. */
static void make_layer(tgi_catalog *catalog, tg_tree *tree, const tgi_bound *codes, tg_error *err) {
    const char *path = tgi_path_in_tree(&catalog->pool, tree, codes->path, err);
    const char *above = tgi_pool_format(&catalog->pool, err, "%.*s", tgi_parent_length(path), path);
    tg_tree *layer = tg_tree_get(tree, above, err);
    if (tg_tree_tensor(layer, tgi_part_names[TGI_CODES], NULL) != codes->tensor ||
        tg_tree_kind(layer, "quant"))
        return;
    tg_view parts[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < tgi_quant_part_count(codes->quant); part++) {
        const tg_tensor *tensor = tg_tree_tensor(layer, tgi_part_names[part], NULL);
        if (!tensor)
            return;
        parts[part] = tensor->info;
    }
    const tg_static format = {TG_STATIC_QUANT, .quant = codes->quant};
    if (tgi_quant_check_parts(codes->quant, parts, &(tg_error){0}))
        tg_tree_set(layer, "quant", tg_static_field(catalog->arena, format, err), err);
}

tg_tree *tgi_tree_of_bound(tg_arena *arena, const tgi_bound *bound, size_t count, tg_error *err) {
    tgi_catalog catalog = tgi_catalog_in(arena);
    for (size_t i = 0; i < count; i++)
        TGI_PUSH(&catalog.pool.allocator, &catalog.entries,
                 ((tgi_entry){bound[i].path, .tensor = bound[i].tensor}), err);
    tg_tree *tree = err->code ? NULL : tgi_tree_from_names(&catalog, NULL, err);
    /* The tree was one leaf. */
    if (count == 1 && !*bound->path)
        tree = tg_leaf_node(arena, tg_tree_leaf(tree, TGI_FILLER, err), err);
    for (size_t i = 0; i < count && !err->code; i++)
        if (bound[i].quant.bits)
            make_layer(&catalog, tree, &bound[i], err);
    tgi_catalog_free(&catalog);
    return err->code ? NULL : tree;
}

tg_tree *tg_graph_tree(tg_arena *arena, const tg_graph *graph, const char *name, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(graph, err))
        return NULL;
    const tgi_program *program = graph->program;
    tgi_formats formats = tgi_formats_of(graph, err);
    tgi_bound *bound =
        tgi_alloc(formats.allocator, (size_t)program->path_count, sizeof *bound, err);
    size_t count = 0;
    for (int i = 0; bound && i < program->path_count; i++) {
        const char *below = tgi_path_below(program->paths[i].path, name ? name : "");
        tg_tensor *tensor = (tg_tensor *)graph->bindings[program->paths[i].node];
        if (below && tensor)
            bound[count++] = (tgi_bound){below, tensor, tgi_formats_find(&formats, tensor)};
    }
    if (!count && name && *name)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no tensors under \"%s\"", name);
    tg_tree *tree = tgi_tree_of_bound(arena, bound, count, err);
    tgi_free(formats.allocator, bound);
    tgi_formats_free(&formats);
    return tree;
}
