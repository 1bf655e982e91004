/* Quantizing the layers of a tree. */
#include "io/names.h"
#include "io/quantize.h"
#include "tree/tree.h"

#include <tgraph/visit.h>

/* What becomes of one distinct tensor. */
typedef struct fate {
    const char *selected_at; /* the first path that the pattern selects */
    const char *kept_at;     /* a path where it cannot be quantized */
    tg_tensor *parts[TGI_MAX_PARTS];
} fate;

typedef struct candidate {
    tg_tree *layer;
    size_t tensor;
} candidate;

typedef struct survey {
    tg_tree *tree;
    tg_quant quant;
    tgi_selection selection;
    tgi_pool pool;
    tgi_ties ties;
    TGI_ARRAY(fate) fates; /* numbered as `ties` are */
    TGI_ARRAY(candidate) candidates;
    tg_error *err;
} survey;

static const char *layer_path(survey *s, const char *path) {
    return tgi_pool_format(&s->pool, s->err, "%.*s", tgi_parent_length(path), path);
}

/* The node whose `weight` is at `path`, or NULL. */
static tg_tree *layer_of(survey *s, const char *path) {
    if (strcmp(tgi_last_key(path), "weight") != 0)
        return NULL;
    return tg_tree_get(s->tree, layer_path(s, path), s->err);
}

static bool is_named(const survey *s, const char *path) {
    return s->selection.pattern && tgi_selects(&s->selection, path);
}

/* A pattern may name a quantized layer only if that is in the wanted format already. */
static void check_quantized(survey *s, const tg_tree *layer, const char *path) {
    const tg_static format = tg_tree_static(layer, "quant", NULL);
    if (format.type == TG_STATIC_QUANT && is_named(s, path) &&
        memcmp(&format.quant, &s->quant, sizeof s->quant) != 0)
        tg_fail(s->err, TG_ERROR_ARGUMENT, "it is already quantized, to %s",
                tgi_quant_name(format.quant).text);
}

static bool has_room(const tg_tree *layer) {
    static const char *const names[] = {"scales", "biases", "quant"};
    for (size_t i = 0; i < TGI_COUNT(names); i++) {
        const tg_kind kind = tg_tree_kind(layer, names[i]);
        if (kind != TG_NO_KIND && kind != TG_OPTIONAL) /* an absent optional */
            return false;
    }
    return true;
}

static void note_weight(survey *s, tg_tree *layer, const char *path, const tg_tensor *tensor) {
    const tg_allocator *allocator = &s->pool.allocator;
    size_t number = s->fates.count;
    if (!tgi_ties_find(&s->ties, tensor, &number) &&
        !(tgi_ties_add(&s->ties, allocator, tensor, s->err) &&
          TGI_PUSH(allocator, &s->fates, (fate){0}, s->err)))
        return;
    fate *its = &s->fates.items[number];
    if (layer && tgi_selects(&s->selection, path) && !its->selected_at)
        its->selected_at = tgi_pool_string(&s->pool, path, s->err);
    if (layer && has_room(layer))
        TGI_PUSH(allocator, &s->candidates, ((candidate){layer, number}), s->err);
    else if (!its->kept_at)
        its->kept_at = tgi_pool_string(&s->pool, path, s->err);
}

static tg_visit_action survey_leaf(void *context, const char *path, const tg_leaf *leaf) {
    survey *s = context;
    tg_tree *layer = layer_of(s, path);
    const tg_view info = tg_tensor_info(leaf->tensor);
    if (tg_dtype_is_float(info.dtype) && info.rank >= 2)
        note_weight(s, layer, path, leaf->tensor);
    else if (layer && leaf->tensor)
        check_quantized(s, layer, path);
    else if (layer && tgi_selects(&s->selection, path))
        tg_fail(s->err, TG_ERROR_ARGUMENT, "it holds a Var, not a tensor");
    tgi_error_prefix(s->err, "cannot quantize %.300s", path);
    return TG_CONTINUE;
}

/* Drops what cannot be quantized from the selection. A pattern that asked for it is an error. */
static void settle(survey *s, fate *its, const tg_view *info) {
    if (!its->selected_at || (!its->kept_at && tgi_quantize_check(info, s->quant, &(tg_error){0})))
        return;
    if (s->selection.pattern && tgi_quantize_check(info, s->quant, s->err) && its->kept_at) {
        if (!strcmp(its->kept_at, its->selected_at))
            tg_fail(s->err, TG_ERROR_ARGUMENT, "its layer has a field scales, biases or quant");
        else
            tg_fail(s->err, TG_ERROR_ARGUMENT, "it is tied to %.300s, which cannot be quantized",
                    its->kept_at);
    }
    tgi_error_prefix(s->err, "cannot quantize %.300s", its->selected_at);
    its->selected_at = NULL;
}

tg_tree *tg_quantize(tg_arena *arena, const tg_tree *tree, const char *pattern, tg_quant quant,
                     const tg_quantize_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err) || !tgi_quantize_resolve(&quant, err))
        return NULL;
    survey s = {.tree = tgi_rebuild(arena, tree, NULL, err),
                .quant = quant,
                .pool.allocator = tg_arena_allocator(arena),
                .err = err};
    s.selection = tgi_selection_new(&s.pool, pattern, err);
    tg_visit(s.tree, &(tg_visitor){.leaf = survey_leaf, .context = &s}, err);
    tgi_selection_check(&s.selection, "layer with a float weight of rank 2 or more", err);
    tg_quantize_report report = {0};
    for (size_t i = 0; i < s.fates.count && !err->code; i++) {
        settle(&s, &s.fates.items[i], &s.ties.tensors.items[i]->info);
        report.count += s.fates.items[i].selected_at != NULL;
    }

    for (size_t i = 0; i < s.candidates.count && !err->code; i++) {
        const candidate next = s.candidates.items[i];
        fate *its = &s.fates.items[next.tensor];
        if (!its->selected_at)
            continue;
        report.path = layer_path(&s, its->selected_at);
        if (its->parts[TGI_CODES] || tgi_quantize_weight(arena, s.ties.tensors.items[next.tensor],
                                                         quant, its->parts, options, &report, err))
            tgi_set_quantized_parts(arena, next.layer, its->parts, quant, err);
        tgi_error_prefix(err, "cannot quantize %.300s", its->selected_at);
    }
    tgi_free(&s.pool.allocator, s.candidates.items);
    tgi_free(&s.pool.allocator, s.fates.items);
    tgi_ties_free(&s.ties, &s.pool.allocator);
    tgi_pool_clear(&s.pool);
    return err->code ? NULL : s.tree;
}
