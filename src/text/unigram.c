/* Unigram: of all the ways to cut a word into tokens, the one whose scores add up highest. */
#include "text/model.h"

#include <math.h>
#include <string.h>

/* An unknown character scores this much below the worst token. */
enum { UNKNOWN_PENALTY = 10 };

typedef struct unigram {
    tg_allocator allocator;
    tgi_pair_table trie; /* by character */
    double *scores;
    double unknown_score;
    int32_t unknown;
    tgi_byte_tokens bytes;
    tgi_shortcuts shortcuts[2]; /* by `parse_special` */
} unigram;

/* The best way to cut the word up to one offset. */
typedef struct path {
    double score;
    int32_t id;      /* of its last token */
    uint32_t length; /* of that token; 0 while no path ends here */
} path;

static inline void offer(path *paths, size_t start, size_t end, int32_t id, double score) {
    score += paths[start].score;
    if (!paths[end].length || score > paths[end].score)
        paths[end] = (path){score, id, (uint32_t)(end - start)};
}

/* Offers each token that starts at `start`. True if its first character is a token. */
static bool offer_tokens(const tgi_encoder *encoder, const unigram *model, tg_text word,
                         size_t start, path *paths) {
    const tgi_token *tokens = encoder->tokenizer->vocabulary.tokens.items;
    bool known = false;
    uint32_t node = 0;
    for (size_t end = start; end < word.length;) {
        const tgi_pair *edge = tgi_pair_find(&model->trie, node, tgi_utf8_next(word.bytes, &end));
        if (!edge)
            break;
        /* Special tokens are in the model's vocabulary too, but plain text must not make one. */
        if (edge->id >= 0 && (encoder->parse_special || !tokens[edge->id].special)) {
            offer(paths, start, end, edge->id, model->scores[edge->id]);
            known |= !node;
        }
        node = edge->number;
    }
    return known;
}

/* A run of unknown characters is its bytes' tokens, or else one unknown token. */
static bool emit_unknown(tgi_encoder *encoder, const unigram *model, tg_text run) {
    const tgi_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    if (model->unknown >= 0 && tgi_find_token(vocabulary, run) == model->unknown)
        return tgi_emit(encoder, model->unknown);
    if (tgi_has_byte_tokens(&model->bytes, run)) {
        for (size_t i = 0; i < run.length; i++)
            if (!tgi_emit(encoder, model->bytes.ids[(uint8_t)run.bytes[i]]))
                return false;
        return true;
    }
    if (model->unknown < 0)
        return tg_fail(encoder->err, TG_ERROR_FORMAT,
                       "the tokenizer's vocabulary has neither \"%.*s\" nor an unk_id",
                       (int)run.length, run.bytes);
    return tgi_emit(encoder, model->unknown);
}

static bool emit_path(tgi_encoder *encoder, const unigram *model, tg_text word, path *paths) {
    /* Moves each token of the best path from its end to its start, to read them forwards. */
    path carried = paths[word.length];
    for (size_t at = word.length; at;) {
        at -= carried.length;
        const path before = paths[at];
        paths[at] = carried;
        carried = before;
    }
    for (size_t at = 0, start = 0; at < word.length; start = at) {
        while (at < word.length && paths[at].id == model->unknown)
            at += paths[at].length;
        if (at == start)
            at += paths[at].length;
        if (!(paths[start].id == model->unknown
                  ? emit_unknown(encoder, model, tgi_text_part(word, start, at))
                  : tgi_emit(encoder, paths[start].id)))
            return false;
    }
    return true;
}

static bool cut_word(tgi_encoder *encoder, const void *settings, tg_text word) {
    const unigram *model = settings;
    path *paths = tgi_word_scratch(encoder, word, sizeof *paths);
    if (!paths)
        return false;
    memset(paths, 0, (word.length + 1) * sizeof *paths);
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        tgi_utf8_next(word.bytes, &end);
        if (!offer_tokens(encoder, model, word, start, paths))
            offer(paths, start, end, model->unknown, model->unknown_score);
    }
    return emit_path(encoder, model, word, paths);
}

static bool encode_word(tgi_encoder *encoder, const tgi_step *step, tg_text word) {
    const unigram *model = step->settings;
    return tgi_encode_word(encoder, model->shortcuts[encoder->parse_special], model, word,
                           cut_word);
}

/*
 * The tokenizers package reads a number as its digits, rounded to a double, over a power of ten.
 * That can be one bit off, and the bit settles ties such as those in "-------". This finds the
 * fewest digits that give `score`, which are those that were written, and reads them that way.
 */
static double as_the_package_reads(double score) {
    const double size = fabs(score), half_gap = (nextafter(size, INFINITY) - size) / 2;
    if (size < 1e-5)
        return score;
    double scale = 1;
    while (size * scale < 1e14)
        scale *= 10;
    for (int digits = 15; digits <= 17; digits++) {
        const double whole = rint(score * scale), rest = fma(score, scale, -whole);
        if (fabs(rest - rint(rest)) < half_gap * scale)
            return (whole + rint(rest)) / scale;
        scale *= 10;
    }
    return score;
}

/* An entry is ["spelling", score]. */
static bool load_entry(tgi_loader *loader, unigram *model, const tgi_json *entry, int32_t id) {
    const tg_text text = tgi_text_of_json(tgi_json_item(entry, 0));
    const tgi_json *score = tgi_json_item(entry, 1);
    const tgi_json_type type = tgi_json_type_of(score);
    if (!text.bytes || tgi_json_size(entry) != 2 ||
        (type != TGI_JSON_REAL && type != TGI_JSON_INTEGER))
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected a token and its score");
    model->scores[id] = as_the_package_reads(tgi_json_number(score));
    model->unknown_score = fmin(model->unknown_score, model->scores[id] - UNKNOWN_PENALTY);
    return tgi_append_token(loader, text) &&
           tgi_trie_add(&model->trie, &loader->allocator, text, true, id, loader->err);
}

static void free_model(void *object) {
    unigram *model = object;
    tgi_free(&model->allocator, model->trie.slots);
}

bool tgi_load_unigram(tgi_loader *loader, const tgi_json *json) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    tg_error *err = loader->err;
    const tgi_json *entries = tgi_field(json, "vocab", TGI_JSON_ARRAY, err);
    const size_t count = tgi_json_size(entries);
    unigram *model = tg_arena_alloc(loader->arena, sizeof *model, err);
    if (!model)
        return false;
    *model = (unigram){loader->allocator, .unknown_score = INFINITY, .unknown = -1};
    tg_arena_defer(loader->arena, free_model, model, err);
    /* Real vocabularies have two or three nodes for each token. */
    if (tgi_reserve_tokens(loader, count))
        tgi_pair_reserve(&model->trie, &loader->allocator, 5 * count / 2, err);
    model->scores = tg_arena_alloc(loader->arena, count * sizeof *model->scores, err);
    for (size_t id = 0; id < count && !err->code; id++)
        if (!load_entry(loader, model, tgi_json_item(entries, id), (int32_t)id))
            tgi_error_prefix(err, "token %zu", id);

    if (tgi_is_given(tgi_json_get(json, "unk_id"))) {
        const int64_t id = tgi_json_integer(tgi_field(json, "unk_id", TGI_JSON_INTEGER, err));
        if (!tgi_token_at(&tokenizer->vocabulary, id))
            return tg_fail(err, TG_ERROR_FORMAT, "\"unk_id\" is not the id of a token");
        model->unknown = (int32_t)id;
    }
    tgi_find_byte_tokens(&model->bytes, &tokenizer->vocabulary,
                         tgi_flag_field(json, "byte_fallback", false, err));
    for (size_t i = 0; i < TGI_COUNT(model->shortcuts); i++)
        model->shortcuts[i] = tgi_shortcuts_new(loader);
    tokenizer->steps[tokenizer->step_count] = (tgi_step){encode_word, model};
    return !err->code;
}
