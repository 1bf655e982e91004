/* Quantizing the weights that a graph projects by or looks up in. */
#include "io/names.h"
#include "io/quantize.h"
#include "ops/common.h"
#include "transform/surgery.h"
#include "transform/uses.h"
#include "tree/tree.h"

#include <tgraph/quantize.h>

/* What becomes of one bound tensor. */
typedef struct fate {
    const tg_tensor *tensor;
    bool is_weight;          /* an op takes it as a dense weight */
    const char *other_use;   /* the name of an op that needs it dense */
    const char *obstacle;    /* a path that one of its parts would need */
    const char *selected_at; /* the first path that the pattern selects; "" if it has none */
    tg_tensor *parts[TGI_MAX_PARTS];
} fate;

typedef struct survey {
    const tg_graph *graph;
    tg_quant quant;
    tgi_pool pool;
    tgi_ties ties;
    TGI_ARRAY(fate) fates; /* numbered as `ties` are */
    tgi_table paths;
    tg_error *err;
} survey;

static fate *fate_of(const survey *s, const tg_tensor *tensor) {
    size_t number = 0;
    return s->fates.items && tgi_ties_find(&s->ties, tensor, &number) ? &s->fates.items[number]
                                                                      : NULL;
}

static bool takes_dense_weight(const tg_node *node, int slot) {
    return slot == tgi_weight_slot(node->op) && slot >= 0 && !node->attrs[TGI_WEIGHT_BITS].integer;
}

static void note_use(void *context, const tg_tensor *tensor, const tg_node *node, int slot) {
    survey *s = context;
    if (!fate_of(s, tensor) && TGI_PUSH(&s->pool.allocator, &s->fates, (fate){tensor}, s->err))
        tgi_ties_add(&s->ties, &s->pool.allocator, tensor, s->err);
    fate *its = fate_of(s, tensor);
    if (its && node && takes_dense_weight(node, slot))
        its->is_weight = true;
    else if (its)
        its->other_use = node ? node->op->name : "an output";
}

/* As in GGUF, a weight whose own key is not "weight" becomes a layer. */
static const char *layer_path(tgi_pool *pool, const char *path, const char *field, tg_error *err) {
    const bool has_layer = !strcmp(tgi_last_key(path), tgi_part_names[TGI_CODES]);
    const int length = has_layer ? tgi_parent_length(path) : (int)strlen(path);
    return tgi_pool_format(pool, err, "%.*s%s%s", length, path, length && *field ? "." : "", field);
}

/* Numbers the paths that are read, and then those that are not. */
static const char *path_at(const tgi_program *program, size_t index) {
    const size_t read = (size_t)program->path_count;
    return index < read ? program->paths[index].path : program->unread_paths[index - read];
}

static void find_obstacle(survey *s, fate *its, const char *path) {
    static const char *const fields[] = {"weight", "scales", "biases", "quant"};
    for (size_t field = 0; field < TGI_COUNT(fields); field++) {
        const char *wanted = layer_path(&s->pool, path, fields[field], s->err);
        if (!wanted || !strcmp(wanted, path))
            continue;
        const uint64_t hash = tgi_hash_string(0, wanted);
        for (size_t probe = 0, i = 0; tgi_table_next(&s->paths, hash, &probe, &i);)
            if (!strcmp(path_at(s->graph->program, i), wanted))
                its->obstacle = wanted;
    }
}

static void select_weights(survey *s, const char *pattern) {
    const tgi_program *program = s->graph->program;
    const tgi_selection selection = tgi_selection_new(&s->pool, pattern, s->err);
    for (size_t i = 0; i < (size_t)program->path_count + (size_t)program->unread_count; i++)
        tgi_table_add(&s->paths, &s->pool.allocator, tgi_hash_string(0, path_at(program, i)), i,
                      s->err);
    for (const tgi_path *entry = program->paths; entry < program->paths + program->path_count;
         entry++) {
        fate *its = fate_of(s, s->graph->bindings[entry->node]);
        if (!its || !its->is_weight)
            continue;
        find_obstacle(s, its, entry->path);
        if (tgi_selects(&selection, entry->path) && !its->selected_at)
            its->selected_at = layer_path(&s->pool, entry->path, "", s->err);
    }
    tgi_selection_check(&selection, "dense weight of a projection or a lookup", s->err);
}

static bool check_fate(const fate *its, tg_quant quant, tg_error *err) {
    if (its->tensor->is_mutable)
        return tg_fail(err, TG_ERROR_ARGUMENT, "its weight is mutable");
    if (its->other_use)
        return tg_fail(err, TG_ERROR_ARGUMENT, "%s needs its weight dense", its->other_use);
    if (its->obstacle)
        return tg_fail(err, TG_ERROR_ARGUMENT, "a tensor has the path %.300s", its->obstacle);
    return tgi_quantize_check(&its->tensor->info, quant, err);
}

/* Drops what cannot be quantized, and counts the rest. A pattern that asked for it is an error. */
static int settle(survey *s, bool has_pattern) {
    int count = 0;
    for (size_t i = 0; i < s->fates.count && !s->err->code; i++) {
        fate *its = &s->fates.items[i];
        if (its->is_weight && !its->selected_at && !has_pattern)
            its->selected_at = "";
        if (!its->selected_at || check_fate(its, s->quant, has_pattern ? s->err : &(tg_error){0})) {
            count += its->selected_at != NULL;
            continue;
        }
        tgi_error_prefix(s->err, "cannot quantize %.300s", its->selected_at);
        its->selected_at = NULL;
    }
    return count;
}

static void encode_all(survey *s, tg_arena *arena, int count, const tg_quantize_options *options) {
    tg_quantize_report layer = {.count = count};
    for (size_t i = 0; i < s->fates.count && !s->err->code; i++) {
        fate *its = &s->fates.items[i];
        layer.path = its->selected_at;
        if (!layer.path)
            continue;
        if (!tgi_quantize_weight(arena, its->tensor, s->quant, its->parts, options, &layer, s->err))
            tgi_error_prefix(s->err, "cannot quantize %.300s",
                             *layer.path ? layer.path : "a weight");
    }
}

static bool use_parts(void *context, const tg_rewrite_site *site) {
    const survey *s = context;
    const int slot = tgi_weight_slot(site->node->op);
    if (!takes_dense_weight(site->node, slot))
        return false;
    const tgi_record *weight = tgi_var_record(site->inputs[slot]);
    const fate *its = weight->node.op == &tgi_op_param ? fate_of(s, weight->binding) : NULL;
    if (!its || !its->selected_at)
        return false;
    tg_var operands[2 + TGI_MAX_PARTS];
    const int count = slot + tgi_quant_part_count(s->quant);
    for (int i = 0; i < count; i++)
        operands[i] = i < slot ? site->inputs[i] : tg_param(site->trace, its->parts[i - slot]);
    const tg_attr attrs[] = {[TGI_WEIGHT_MODE].integer = s->quant.mode,
                             [TGI_WEIGHT_BITS].integer = s->quant.bits,
                             [TGI_WEIGHT_GROUP_SIZE].integer = s->quant.group_size};
    /* A lookup in f64 now gives f32. */
    site->outputs[0] = tg_cast(tg_apply_var(site->node->op, attrs, operands, count),
                               site->node->outputs[0].fact.dtype);
    return true;
}

static bool name_parts(void *context, tg_trace *trace, const char *path, const tg_tensor *tensor) {
    const fate *its = fate_of(context, tensor);
    for (int part = 0; its && part < TGI_MAX_PARTS && its->parts[part]; part++) {
        const char *own = layer_path(&trace->pool, path, tgi_part_names[part], &trace->error);
        tgi_trace_add_path(trace, own, tg_param(trace, its->parts[part]).outlet.node);
    }
    return its && its->selected_at;
}

tg_graph *tg_graph_quantize(const tg_graph *graph, const char *pattern, tg_quant quant,
                            const tg_quantize_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err) || !tgi_quantize_resolve(&quant, err))
        return NULL;
    const tg_allocator *allocator = tgi_graph_allocator(graph);
    tg_arena *arena = tg_arena_new(&(tg_arena_options){*allocator}, err);
    survey s = {graph, quant, {.allocator = *allocator}, .err = err};
    tgi_visit_uses(graph, note_use, &s);
    select_weights(&s, pattern);
    encode_all(&s, arena, settle(&s, pattern && *pattern), options);
    tg_graph *quantized = tgi_rewrite_deeply(graph, use_parts, name_parts, &s, err);
    tgi_table_free(&s.paths, allocator);
    tgi_free(allocator, s.fates.items);
    tgi_ties_free(&s.ties, allocator);
    tgi_pool_clear(&s.pool);
    tg_arena_free(arena);
    return quantized;
}
