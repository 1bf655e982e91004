/* Quantizing tensors and trees. Dense weights pass through a small buffer, and are never held. */
#include "io/quantize.h"

#include "tree/tree.h"

#include <tgraph/visit.h>

#include <math.h>

/* In weights. Both are whole blocks. A read suits a file, and a tile stays in the L1 cache. */
enum { READ_LENGTH = 64 << 10, TILE_LENGTH = 2 << 10 };

bool tgi_quantize_resolve(tg_quant *quant, tg_error *err) {
    return tgi_quant_resolve(quant, err) &&
           (tgi_format_of(quant->mode)->encode ||
            tg_fail(err, TG_ERROR_UNSUPPORTED,
                    "%s weights can be loaded, run and saved, but not made: quantize to affine, "
                    "mxfp4, mxfp8 or nvfp4",
                    tg_quant_mode_name(quant->mode)));
}

static tg_dtype scale_dtype_for(tg_dtype weight) {
    return weight == TG_F64 ? TG_F32 : weight;
}

static bool divides(const tg_view *info, tg_quant quant) {
    return info->rank > 0 && info->shape[info->rank - 1] % quant.group_size == 0;
}

bool tgi_quantize_check(const tg_view *info, tg_quant quant, tg_error *err) {
    if (!tg_dtype_is_float(info->dtype))
        return tg_fail(err, TG_ERROR_SHAPE, "%s is not of a float dtype", tgi_view_name(info).text);
    return divides(info, quant) ||
           tg_fail(err, TG_ERROR_SHAPE, "the rows of %s do not divide into groups of %d",
                   tgi_view_name(info).text, quant.group_size);
}

typedef struct squares {
    double change, weight;
} squares;

static void measure(tg_quant quant, const float *tile, void *const *parts, tg_dtype scale_dtype,
                    int64_t length, squares *sums) {
    float decoded[TILE_LENGTH];
    tgi_quant_decode(quant, parts[0], parts[1], parts[2], scale_dtype, decoded, length);
    squares own = *sums;
    for (int64_t i = 0; i < length; i++) {
        const double change = (double)decoded[i] - tile[i];
        own.change += change * change;
        own.weight += (double)tile[i] * tile[i];
    }
    *sums = own;
}

/* Encodes the `count` weights in `raw`, which start at weight number `first`. */
static bool encode_piece(tg_quant quant, const char *raw, tg_dtype dtype, int64_t first,
                         int64_t count, tg_tensor *const *parts, squares *sums, tg_error *err) {
    const tg_dtype scale_dtype = scale_dtype_for(dtype);
    for (int64_t done = 0; done < count; done += TILE_LENGTH) {
        float tile[TILE_LENGTH];
        void *to[TGI_MAX_PARTS] = {0};
        const int64_t length = tgi_min(TILE_LENGTH, count - done);
        for (int part = 0; part < TGI_MAX_PARTS && parts[part]; part++)
            to[part] = (char *)parts[part]->data +
                       tgi_quant_part_bytes(quant, part, scale_dtype, first + done);
        tgi_convert(tile, TG_F32, 1, raw + done * (int64_t)tg_dtype_size(dtype), dtype, 1, length);
        if (!tgi_quant_encode(quant, tile, to[0], to[1], to[2], scale_dtype, length))
            return tg_fail(err, TG_ERROR_ARGUMENT,
                           "it holds a NaN, an infinity, or a range too wide for %s",
                           quant.mode ? tg_quant_mode_name(quant.mode) : "f32");
        if (sums)
            measure(quant, tile, to, scale_dtype, length, sums);
    }
    return true;
}

bool tgi_quantize_weight(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                         tg_tensor **parts, const tg_quantize_options *options,
                         tg_quantize_report *layer, tg_error *err) {
    const bool reports = options && options->report;
    tgi_heap *heap = tgi_arena_heap(arena);
    const tg_dtype dtype = weight->info.dtype;
    for (int part = 0; part < tgi_quant_part_count(quant); part++) {
        tg_view info = weight->info;
        int64_t *length = &info.shape[info.rank - 1];
        *length = tgi_quant_part_length(quant, part, *length);
        info.dtype = tgi_quant_part_dtype(quant, part, scale_dtype_for(dtype));
        parts[part] = tgi_arena_adopt(arena, tgi_tensor_new(heap, &info, false, err), err);
    }
    const int64_t count = tgi_view_count(&weight->info);
    const size_t size = tg_dtype_size(dtype);
    squares sums = {0};
    char *raw = tgi_heap_alloc(heap, (size_t)tgi_min(count, READ_LENGTH) * size, err);
    for (int64_t done = 0; done < count && !err->code; done += READ_LENGTH) {
        const int64_t length = tgi_min(READ_LENGTH, count - done);
        if (tgi_tensor_read_bytes(weight, (size_t)done * size, raw, (size_t)length * size, err))
            encode_piece(quant, raw, dtype, done, length, parts, reports ? &sums : NULL, err);
    }
    tgi_heap_free(raw);
    if (reports && !err->code) {
        layer->relative_error = sums.weight > 0 ? sqrt(sums.change / sums.weight) : 0;
        if (!options->report(options->context, layer))
            tg_fail(err, TG_ERROR_CANCELLED, "quantizing was cancelled");
        layer->index++;
    }
    return !err->code;
}

static bool set_parts(tg_arena *arena, tg_tree *layer, tg_tensor *const *parts, tg_quant quant,
                      tg_error *err) {
    for (int part = 0; part < tgi_quant_part_count(quant); part++)
        tg_tree_set(layer, tgi_part_names[part], tg_buffer(arena, parts[part], err), err);
    const tg_static format = {TG_STATIC_QUANT, .quant = quant};
    return tg_tree_set(layer, "quant", tg_static_field(arena, format, err), err);
}

tg_quantized *tg_quantize_tensor(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                                 tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(weight, err))
        return NULL;
    tg_tensor *parts[TGI_MAX_PARTS] = {0};
    if (!tgi_quantize_resolve(&quant, err) || !tgi_quantize_check(&weight->info, quant, err) ||
        !tgi_quantize_weight(arena, weight, quant, parts, NULL, NULL, err)) {
        tgi_error_prefix(err, "cannot quantize the tensor");
        return NULL;
    }
    tg_tree *layer = tg_record(arena, err);
    return set_parts(arena, layer, parts, quant, err) ? layer : NULL;
}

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
    const char *dot = strrchr(path, '.');
    return tgi_pool_format(&s->pool, s->err, "%.*s", dot ? (int)(dot - path) : 0, path);
}

/* The node whose `weight` is at `path`, or NULL. */
static tg_tree *layer_of(survey *s, const char *path) {
    const char *dot = strrchr(path, '.');
    if (strcmp(dot ? dot + 1 : path, "weight") != 0)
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
    if (!its->selected_at || (!its->kept_at && divides(info, s->quant)))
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
            set_parts(arena, next.layer, its->parts, quant, err);
        tgi_error_prefix(err, "cannot quantize %.300s", its->selected_at);
    }
    tgi_free(&s.pool.allocator, s.candidates.items);
    tgi_free(&s.pool.allocator, s.fates.items);
    tgi_ties_free(&s.ties, &s.pool.allocator);
    tgi_pool_clear(&s.pool);
    return err->code ? NULL : s.tree;
}

static void decode(tg_quant quant, const tg_tensor *const *parts, tg_tensor *values,
                   tg_error *err) {
    const int64_t count = tgi_view_count(&values->info);
    const int64_t most = tgi_min(count, READ_LENGTH);
    const int part_count = tgi_quant_part_count(quant);
    const tg_dtype dtype = parts[part_count - 1]->info.dtype;
    void *pieces[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < part_count; part++)
        pieces[part] = tgi_heap_alloc(values->heap,
                                      (size_t)tgi_quant_part_bytes(quant, part, dtype, most), err);
    for (int64_t done = 0; done < count && !err->code; done += READ_LENGTH) {
        const int64_t length = tgi_min(READ_LENGTH, count - done);
        for (int part = 0; part < part_count; part++)
            tgi_tensor_read_bytes(
                parts[part], (size_t)tgi_quant_part_bytes(quant, part, dtype, done), pieces[part],
                (size_t)tgi_quant_part_bytes(quant, part, dtype, length), err);
        if (!err->code)
            tgi_quant_decode(quant, pieces[0], pieces[1], pieces[2], dtype,
                             (float *)values->data + done, length);
    }
    for (int part = 0; part < tgi_quant_part_count(quant); part++)
        tgi_heap_free(pieces[part]);
}

tg_tensor *tg_dequantize(tg_arena *arena, const tg_quantized *quantized, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(quantized, err))
        return NULL;
    const tg_static format = tg_tree_static(quantized, "quant", err);
    if (format.type != TG_STATIC_QUANT)
        tg_fail(err, TG_ERROR_ARGUMENT, "its field quant is not a format");
    const tg_tensor *parts[TGI_MAX_PARTS] = {0};
    tg_view infos[TGI_MAX_PARTS] = {0};
    for (int part = 0; !err->code && part < tgi_quant_part_count(format.quant); part++) {
        parts[part] = tg_tree_tensor(quantized, tgi_part_names[part], err);
        infos[part] = tg_tensor_info(parts[part]);
    }
    if (err->code || !tgi_quant_check_parts(format.quant, infos, err)) {
        tgi_error_prefix(err, "tg_dequantize");
        return NULL;
    }
    tg_view info = infos[TGI_CODES];
    info.dtype = TG_F32;
    info.shape[info.rank - 1] = tgi_quant_weight_count(format.quant, info.shape[info.rank - 1]);
    tg_tensor *values = tgi_tensor_new(tgi_arena_heap(arena), &info, false, err);
    if (values)
        decode(format.quant, parts, values, err);
    return tgi_arena_adopt(arena, values, err);
}
