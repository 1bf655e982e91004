/* Byte-pair encoding: of a word's adjacent symbols, the pair of lowest rank merges, until none can.
 */
#include "text/tokenizer.h"

#include <string.h>
#include <utf8proc.h>

#define NO_PAIR UINT64_MAX
#define NO_SYMBOL UINT32_MAX

enum { LONGEST_WORD = INT32_MAX };

/* Whether merging a token's spelling gives that token, as it nearly always does. */
enum { UNTRIED, REACHABLE, UNREACHABLE };

typedef struct bpe {
    tg_allocator allocator;
    tgi_table ranks; /* by pair */
    int32_t *merged; /* by rank */
    int32_t characters[TGI_BYTE_LEVEL_END];
    int32_t unknown;
    bool unknown_is_missing; /* which does no harm until it is needed */
    bool fuse_unknown, ignore_merges;
    /* By id, learnt on first use so that loading is quick. Every thread finds the same answer. */
    atomic_uchar *reach;
} bpe;

typedef struct symbol {
    int32_t id;
    uint32_t previous, next;
} symbol;

/*
 * `pairs` is a tournament. Its leaf `count + i` is the rank, then the position, of the pair that
 * symbol `i` starts, and each inner node is the lesser of its children. So the root is the next
 * merge, and a word of any length takes n log n.
 */
typedef struct word {
    uint64_t *pairs;
    symbol *symbols;
    size_t count;
} word;

static bool find_rank(const bpe *model, int32_t left, int32_t right, size_t *rank) {
    size_t probe = 0;
    return tgi_table_next(&model->ranks, tgi_hash_pair(left, right), &probe, rank);
}

static uint64_t pair_at(const bpe *model, const word *w, uint32_t at) {
    const symbol *left = &w->symbols[at];
    size_t rank = 0;
    return left->next != NO_SYMBOL && find_rank(model, left->id, w->symbols[left->next].id, &rank)
               ? (uint64_t)rank << 32 | at
               : NO_PAIR;
}

static uint64_t lesser(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void set_pair(word *w, uint32_t at, uint64_t pair) {
    size_t node = w->count + at;
    for (w->pairs[node] = pair; node > 1; w->pairs[node /= 2] = pair)
        pair = lesser(pair, w->pairs[node ^ 1]);
}

static void merge_symbols(const bpe *model, word *w) {
    for (uint32_t at = 0; at < w->count; at++)
        w->pairs[w->count + at] = pair_at(model, w, at);
    for (size_t node = w->count - 1; node; node--)
        w->pairs[node] = lesser(w->pairs[2 * node], w->pairs[2 * node + 1]);
    while (w->pairs[1] != NO_PAIR) {
        const uint32_t at = (uint32_t)w->pairs[1];
        symbol *left = &w->symbols[at];
        const uint32_t right = left->next;
        left->id = model->merged[w->pairs[1] >> 32];
        left->next = w->symbols[right].next;
        if (left->next != NO_SYMBOL)
            w->symbols[left->next].previous = at;
        set_pair(w, right, NO_PAIR);
        set_pair(w, at, pair_at(model, w, at));
        if (left->previous != NO_SYMBOL)
            set_pair(w, left->previous, pair_at(model, w, left->previous));
    }
}

/* A character that the vocabulary lacks is the unknown token or, without one, is left out. */
static bool read_symbols(tgi_encoder *encoder, const bpe *model, tg_text text, word *w) {
    const tgi_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    bool after_unknown = false;
    uint32_t count = 0;
    for (size_t at = 0; at < text.length;) {
        const size_t start = at;
        const int32_t character = tgi_utf8_next(text.bytes, &at);
        int32_t id = character < TGI_BYTE_LEVEL_END
                         ? model->characters[character]
                         : tgi_find_model_token(vocabulary, tgi_slice(text, start, at));
        const bool unknown = id < 0;
        if (unknown && model->unknown_is_missing)
            return tg_fail(encoder->err, TG_ERROR_FORMAT,
                           "the tokenizer's vocabulary has neither \"%.*s\" nor its unk_token",
                           (int)(at - start), text.bytes + start);
        if (unknown && !(after_unknown && model->fuse_unknown))
            id = model->unknown;
        after_unknown = unknown;
        if (id >= 0) {
            w->symbols[count] = (symbol){id, count ? count - 1 : NO_SYMBOL, count + 1};
            count++;
        }
    }
    if (count)
        w->symbols[count - 1].next = NO_SYMBOL;
    w->count = count;
    return true;
}

static bool merge_word(tgi_encoder *encoder, const bpe *model, tg_text text) {
    const size_t per_symbol = 2 * sizeof(uint64_t) + sizeof(symbol);
    if (text.length > LONGEST_WORD || text.length > SIZE_MAX / per_symbol)
        return tg_fail(encoder->err, TG_ERROR_LIMIT, "a word of %zu bytes is too long to encode",
                       text.length);
    if (!TGI_RESERVE(&encoder->allocator, &encoder->model_scratch, text.length * per_symbol,
                     encoder->err))
        return false;
    word w = {.pairs = (uint64_t *)encoder->model_scratch.items};
    w.symbols = (symbol *)(w.pairs + 2 * text.length);
    if (!read_symbols(encoder, model, text, &w))
        return false;
    if (!w.count)
        return true;
    merge_symbols(model, &w);
    for (uint32_t at = 0; at != NO_SYMBOL; at = w.symbols[at].next)
        if (!tgi_emit(encoder, w.symbols[at].id))
            return false;
    return true;
}

static bool encode_word(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const bpe *model = step->settings;
    const int32_t whole = tgi_find_model_token(&encoder->tokenizer->vocabulary, text);
    const int reach =
        whole < 0 ? UNREACHABLE : atomic_load_explicit(&model->reach[whole], memory_order_relaxed);
    if (reach == REACHABLE || (whole >= 0 && model->ignore_merges))
        return tgi_emit(encoder, whole);
    const size_t first = encoder->ids.count;
    if (!merge_word(encoder, model, text))
        return false;
    if (reach == UNTRIED) {
        const bool reached = encoder->ids.count == first + 1 && encoder->ids.items[first] == whole;
        atomic_store_explicit(&model->reach[whole], reached ? REACHABLE : UNREACHABLE,
                              memory_order_relaxed);
    }
    return true;
}

/* A merge is written "left right", or ["left", "right"]. */
static bool read_merge(const tgi_json *json, tg_text *left, tg_text *right) {
    const tg_text line = tgi_text_of_json(json);
    if (!line.bytes) {
        *left = tgi_text_of_json(tgi_json_item(json, 0));
        *right = tgi_text_of_json(tgi_json_item(json, 1));
        return tgi_json_size(json) == 2 && left->bytes && right->bytes;
    }
    const size_t space = strcspn(line.bytes, " ");
    if (space == line.length)
        return false;
    *left = tgi_slice(line, 0, space);
    *right = tgi_slice(line, space + 1, line.length);
    return !strchr(right->bytes, ' ');
}

/* `joined` has room for two tokens. */
static bool load_merge(tgi_loader *loader, bpe *model, const tgi_json *json, size_t rank,
                       char *joined) {
    tg_text left, right;
    const char *line = tgi_json_string(json);
    if (line && !strncmp(line, "#version", strlen("#version")))
        return true;
    if (!read_merge(json, &left, &right))
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected two tokens");
    const int32_t left_id = tgi_require_token(loader, left);
    const int32_t right_id = tgi_require_token(loader, right);
    if (left_id < 0 || right_id < 0)
        return false;
    memcpy(joined, left.bytes, left.length);
    memcpy(joined + left.length, right.bytes, right.length);
    model->merged[rank] = tgi_require_token(loader, (tg_text){joined, left.length + right.length});
    size_t later_rank = 0;
    return model->merged[rank] >= 0 &&
           (find_rank(model, left_id, right_id, &later_rank) ||
            tgi_table_add(&model->ranks, &loader->allocator, tgi_hash_pair(left_id, right_id), rank,
                          loader->err));
}

static bool load_merges(tgi_loader *loader, bpe *model, const tgi_json *json) {
    tg_error *err = loader->err;
    const tgi_json *merges = tgi_field(json, "merges", TGI_JSON_ARRAY, err);
    model->merged = tg_arena_alloc(loader->arena, tgi_json_size(merges) * sizeof(int32_t), err);
    char *joined = tgi_alloc(&loader->allocator, 2, loader->tokenizer->vocabulary.longest, err);
    /* Backwards, since a pair that is listed twice has its later rank. */
    for (size_t rank = tgi_json_size(merges); !err->code && rank--;)
        if (!load_merge(loader, model, tgi_json_item(merges, rank), rank, joined))
            tgi_error_prefix(err, "merge %zu", rank);
    tgi_free(&loader->allocator, joined);
    return !err->code;
}

static void refuse_option(bool is_set, const char *name, tg_error *err) {
    if (is_set)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "\"%s\" is not implemented", name);
}

static void free_model(void *object) {
    bpe *model = object;
    tgi_table_free(&model->ranks, &model->allocator);
}

bool tgi_load_bpe(tgi_loader *loader, const tgi_json *json) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    tg_error *err = loader->err;
    refuse_option(tgi_json_number(tgi_json_get(json, "dropout")) != 0, "dropout", err);
    refuse_option(tgi_flag_field(json, "byte_fallback", false, err), "byte_fallback", err);
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < TGI_COUNT(affixes); i++)
        refuse_option(*tgi_string_field(json, affixes[i], "", err), affixes[i], err);

    bpe *model = tg_arena_alloc(loader->arena, sizeof *model, err);
    if (!model)
        return false;
    model->allocator = loader->allocator;
    if (!tg_arena_defer(loader->arena, free_model, model, err) ||
        !tgi_load_vocabulary(loader, json))
        return false;
    const tgi_vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int32_t character = 0; character < TGI_BYTE_LEVEL_END; character++) {
        char bytes[TGI_LONGEST_CHARACTER];
        const size_t length = (size_t)utf8proc_encode_char(character, (uint8_t *)bytes);
        model->characters[character] = tgi_find_token(vocabulary, (tg_text){bytes, length});
    }
    const char *unknown = tgi_string_field(json, "unk_token", NULL, err);
    model->unknown = unknown ? tgi_find_token(vocabulary, tgi_text_of(unknown)) : -1;
    model->unknown_is_missing = unknown && model->unknown < 0;
    model->fuse_unknown = tgi_flag_field(json, "fuse_unk", false, err);
    model->ignore_merges = tgi_flag_field(json, "ignore_merges", false, err);
    model->reach =
        tg_arena_alloc(loader->arena, vocabulary->tokens.count * sizeof *model->reach, err);
    tokenizer->steps[tokenizer->step_count] = (tgi_step){encode_word, model};
    return load_merges(loader, model, json);
}
