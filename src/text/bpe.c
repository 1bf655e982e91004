/* Byte-pair encoding: of a word's adjacent symbols, the pair of lowest rank merges, until none can.
 */
#include "text/bpe.h"

#include <string.h>
#include <utf8proc.h>

#define NO_PAIR UINT64_MAX
#define NO_SYMBOL UINT32_MAX

enum { METASPACE = 0x2581, METASPACE_LENGTH = sizeof TGI_METASPACE - 1 };

typedef struct bpe {
    tg_allocator allocator;
    tgi_pair_table merges;
    int32_t characters[TGI_BYTE_LEVEL_END], metaspace;
    tgi_byte_tokens bytes;
    int32_t unknown;
    bool unknown_is_missing; /* which does no harm until it is needed */
    bool fuse_unknown;
    bool precedes_metaspace[256]; /* the bytes that do so within some token */
    tgi_shortcuts shortcuts;
} bpe;

typedef struct symbol {
    int32_t id;
    int32_t merged; /* with the next symbol, if the two can merge */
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

static uint64_t pair_at(const bpe *model, word *w, uint32_t at) {
    symbol *left = &w->symbols[at];
    const tgi_pair *merge = left->next == NO_SYMBOL ? NULL
                                                    : tgi_pair_find(&model->merges, left->id,
                                                                    w->symbols[left->next].id);
    if (!merge)
        return NO_PAIR;
    left->merged = merge->id;
    return (uint64_t)merge->number << 32 | at;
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
        left->id = left->merged;
        left->next = w->symbols[right].next;
        if (left->next != NO_SYMBOL)
            w->symbols[left->next].previous = at;
        set_pair(w, right, NO_PAIR);
        set_pair(w, at, pair_at(model, w, at));
        if (left->previous != NO_SYMBOL)
            set_pair(w, left->previous, pair_at(model, w, left->previous));
    }
}

/* The token of the character at `*at`, or -1. Moves past it. */
static inline int32_t take_character(const tgi_encoder *encoder, const bpe *model, tg_text text,
                                     size_t *at) {
    const size_t start = *at;
    const int32_t character = tgi_utf8_next(text.bytes, at);
    if (character < TGI_BYTE_LEVEL_END)
        return model->characters[character];
    return character == METASPACE ? model->metaspace
                                  : tgi_find_model_token(&encoder->tokenizer->vocabulary,
                                                         tgi_text_part(text, start, *at));
}

static inline void add_symbol(word *w, int32_t id) {
    const uint32_t at = (uint32_t)w->count++;
    w->symbols[at] = (symbol){id, .previous = at ? at - 1 : NO_SYMBOL, .next = at + 1};
}

/*
 * A character that the vocabulary lacks is its bytes' tokens, or else the unknown token, or else is
 * left out. As in the tokenizers package, an unknown token waits for the next known character.
 */
static bool read_symbols(tgi_encoder *encoder, const bpe *model, tg_text text, word *w) {
    bool unknown_waits = false;
    for (size_t at = 0, start = 0; at < text.length; start = at) {
        const int32_t id = take_character(encoder, model, text, &at);
        if (id < 0 && tgi_has_byte_tokens(&model->bytes, tgi_text_part(text, start, at))) {
            for (size_t i = start; i < at; i++)
                add_symbol(w, model->bytes.ids[(uint8_t)text.bytes[i]]);
            continue;
        }
        if (id < 0 && model->unknown_is_missing)
            return tg_fail(encoder->err, TG_ERROR_FORMAT,
                           "the tokenizer's vocabulary has neither \"%.*s\" nor its unk_token",
                           (int)(at - start), text.bytes + start);
        if (unknown_waits && (id >= 0 || !model->fuse_unknown))
            add_symbol(w, model->unknown);
        unknown_waits = id < 0 && model->unknown >= 0;
        if (id >= 0)
            add_symbol(w, id);
    }
    if (unknown_waits)
        add_symbol(w, model->unknown);
    return true;
}

static bool merge_word(tgi_encoder *encoder, const void *model, tg_text text) {
    word w = {.pairs = tgi_word_scratch(encoder, text, 2 * sizeof(uint64_t) + sizeof(symbol))};
    if (!w.pairs)
        return false;
    w.symbols = (symbol *)(w.pairs + 2 * text.length);
    if (!read_symbols(encoder, model, text, &w))
        return false;
    if (!w.count)
        return true;
    w.symbols[w.count - 1].next = NO_SYMBOL;
    merge_symbols(model, &w);
    for (uint32_t at = 0; at != NO_SYMBOL; at = w.symbols[at].next)
        if (!tgi_emit(encoder, w.symbols[at].id))
            return false;
    return true;
}

static bool encode_word(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const bpe *model = step->settings;
    return tgi_encode_word(encoder, model->shortcuts, model, text, merge_word);
}

static bool encode_ignoring_merges(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const int32_t whole = tgi_find_model_token(&encoder->tokenizer->vocabulary, text);
    return whole >= 0 ? tgi_emit(encoder, whole) : merge_word(encoder, step->settings, text);
}

/* The offset of the first metaspace after `at`, or the length. */
static size_t next_metaspace(tg_text text, size_t at) {
    while (++at + METASPACE_LENGTH <= text.length)
        if (text.bytes[at] == TGI_METASPACE[0] &&
            !memcmp(text.bytes + at, TGI_METASPACE, METASPACE_LENGTH))
            return at;
    return text.length;
}

/*
 * SentencePiece's models take a whole text as one word. Cutting it where no token could span the
 * cut gives the same ids several times faster.
 */
static bool encode_sentence(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const bpe *model = step->settings;
    size_t start = 0;
    for (size_t at = 0; (at = next_metaspace(text, at)) < text.length;) {
        size_t before = at;
        tgi_utf8_previous(text.bytes, &before);
        if (model->precedes_metaspace[(uint8_t)text.bytes[at - 1]] ||
            take_character(encoder, model, text, &before) < 0)
            continue;
        if (!encode_word(encoder, step, tgi_text_part(text, start, at)))
            return false;
        start = at;
    }
    return encode_word(encoder, step, tgi_text_part(text, start, text.length));
}

static void find_inner_metaspaces(bpe *model, const tgi_vocabulary *vocabulary) {
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const tgi_token *token = &vocabulary->tokens.items[id];
        const tg_text spelling = {token->spelling, token->length};
        for (size_t at = 0; (at = next_metaspace(spelling, at)) < spelling.length;)
            model->precedes_metaspace[(uint8_t)spelling.bytes[at - 1]] = true;
    }
}

static void free_model(void *object) {
    bpe *model = object;
    tgi_free(&model->allocator, model->merges.slots);
}

tgi_pair_table *tgi_start_bpe(tgi_loader *loader, const tgi_bpe_options *options) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    const tgi_vocabulary *vocabulary = &tokenizer->vocabulary;
    bpe *model = tg_arena_alloc(loader->arena, sizeof *model, loader->err);
    if (!model)
        return NULL;
    model->allocator = loader->allocator;
    tg_arena_defer(loader->arena, free_model, model, loader->err);
    for (int32_t character = 0; character < TGI_BYTE_LEVEL_END; character++) {
        char bytes[TGI_LONGEST_CHARACTER];
        const size_t length = (size_t)utf8proc_encode_char(character, (uint8_t *)bytes);
        model->characters[character] = tgi_find_model_token(vocabulary, (tg_text){bytes, length});
    }
    model->metaspace = tgi_find_model_token(vocabulary, tgi_text_of(TGI_METASPACE));
    tgi_find_byte_tokens(&model->bytes, vocabulary, options->byte_fallback);
    model->unknown =
        options->unknown ? tgi_find_token(vocabulary, tgi_text_of(options->unknown)) : -1;
    model->unknown_is_missing = options->unknown && model->unknown < 0;
    model->fuse_unknown = options->fuse_unknown;
    model->shortcuts = tgi_shortcuts_new(loader);

    tgi_step step = {options->ignore_merges ? encode_ignoring_merges : encode_word, model};
    if (model->metaspace >= 0 && !options->ignore_merges) {
        find_inner_metaspaces(model, vocabulary);
        step.run = encode_sentence;
    }
    tokenizer->steps[tokenizer->step_count] = step;
    return loader->err->code ? NULL : &model->merges;
}

static bool add_merge(tgi_loader *loader, tgi_pair_table *merges, tg_text left, tg_text right,
                      size_t rank) {
    const int32_t left_id = tgi_require_token(loader, left);
    const int32_t right_id = tgi_require_token(loader, right);
    if (left_id < 0 || right_id < 0)
        return false;
    char joined[2 * TGI_LONGEST_TOKEN];
    memcpy(joined, left.bytes, left.length);
    memcpy(joined + left.length, right.bytes, right.length);
    const int32_t id = tgi_require_token(loader, (tg_text){joined, left.length + right.length});
    tgi_pair *merge =
        id < 0 ? NULL : tgi_pair_add(merges, &loader->allocator, left_id, right_id, loader->err);
    if (merge)
        *merge = (tgi_pair){merge->key, id, (uint32_t)rank};
    return merge != NULL;
}

bool tgi_add_merge_line(tgi_loader *loader, tgi_pair_table *merges, tg_text line, size_t rank) {
    const char *space = memchr(line.bytes, ' ', line.length);
    const size_t at = space ? (size_t)(space - line.bytes) : 0;
    if (!space || memchr(space + 1, ' ', line.length - at - 1))
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected two tokens");
    return add_merge(loader, merges, tgi_text_part(line, 0, at),
                     tgi_text_part(line, at + 1, line.length), rank);
}

/* A merge is written "left right", or ["left", "right"]. */
static bool load_merge(tgi_loader *loader, tgi_pair_table *merges, const tgi_json *json,
                       size_t rank) {
    const tg_text line = tgi_text_of_json(json);
    if (line.bytes)
        return !strncmp(line.bytes, "#version", strlen("#version")) ||
               tgi_add_merge_line(loader, merges, line, rank);
    const tg_text left = tgi_text_of_json(tgi_json_item(json, 0));
    const tg_text right = tgi_text_of_json(tgi_json_item(json, 1));
    if (tgi_json_size(json) != 2 || !left.bytes || !right.bytes)
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected two tokens");
    return add_merge(loader, merges, left, right, rank);
}

static void refuse_option(bool is_set, const char *name, tg_error *err) {
    if (is_set)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "\"%s\" is not implemented", name);
}

bool tgi_load_bpe(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    refuse_option(tgi_json_number(tgi_json_get(json, "dropout")) != 0, "dropout", err);
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < TGI_COUNT(affixes); i++)
        refuse_option(*tgi_string_field(json, affixes[i], "", err), affixes[i], err);
    const tgi_bpe_options options = {
        .unknown = tgi_string_field(json, "unk_token", NULL, err),
        .fuse_unknown = tgi_flag_field(json, "fuse_unk", false, err),
        .byte_fallback = tgi_flag_field(json, "byte_fallback", false, err),
        .ignore_merges = tgi_flag_field(json, "ignore_merges", false, err),
    };
    tgi_pair_table *merges =
        tgi_load_vocabulary(loader, json) ? tgi_start_bpe(loader, &options) : NULL;
    const tgi_json *list = tgi_field(json, "merges", TGI_JSON_ARRAY, err);
    if (!merges || !tgi_pair_reserve(merges, &loader->allocator, tgi_json_size(list), err))
        return false;
    for (size_t rank = 0; rank < tgi_json_size(list) && !err->code; rank++)
        if (!load_merge(loader, merges, tgi_json_item(list, rank), rank))
            tgi_error_prefix(err, "merge %zu", rank);
    return !err->code;
}
