/* Added tokens, which are found in the text before the model sees it. */
#include "text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

typedef struct tgi_added_token {
    tg_text text; /* ends in a NUL, and holds no other */
    int32_t id;
    bool special, single_word, lstrip, rstrip;
} added_token;

/* Like the tokenizers package, this goes by the token's text and place, and not by its "id". */
static int32_t assign_id(tgi_loader *loader, tg_text content) {
    tgi_vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    const int32_t known = tgi_find_token(vocabulary, content);
    if (known >= 0)
        return known;
    const int32_t id = (int32_t)vocabulary->ids.count;
    if (!tgi_add_token(loader, content, id))
        return -1;
    vocabulary->tokens.items[id].added_only = true;
    return id;
}

static tg_text keep_normalized(tgi_loader *loader, tg_text text) {
    tgi_encoder encoder = {loader->tokenizer, loader->allocator, .err = loader->err};
    text = tgi_normalize(&encoder, &text) ? tgi_keep_text(loader->arena, text, loader->err)
                                          : (tg_text){0};
    tgi_encoder_free(&encoder);
    return text;
}

static bool load_token(tgi_loader *loader, const tgi_json *json) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    tg_error *err = loader->err;
    tgi_check_fields(json, "id content special single_word lstrip rstrip normalized", err);
    const tg_text content = tgi_text_of_json(tgi_field(json, "content", TGI_JSON_STRING, err));
    added_token token = {
        .text = tgi_keep_text(loader->arena, content, err),
        .special = tgi_flag_field(json, "special", false, err),
        .single_word = tgi_flag_field(json, "single_word", false, err),
        .lstrip = tgi_flag_field(json, "lstrip", false, err),
        .rstrip = tgi_flag_field(json, "rstrip", false, err),
    };
    const bool normalized = tgi_flag_field(json, "normalized", !token.special, err);
    if (err->code || !token.text.length)
        return !err->code;
    token.id = assign_id(loader, token.text);
    if (normalized)
        token.text = keep_normalized(loader, token.text);
    if (err->code)
        return false;

    tgi_vocabulary *vocabulary = &tokenizer->vocabulary;
    vocabulary->tokens.items[token.id].special |= token.special;
    vocabulary->tokens.items[token.id].decoded = token.text.bytes;
    if (token.text.length > vocabulary->longest)
        vocabulary->longest = token.text.length;
    if (token.text.length) {
        tgi_added_set *set = normalized ? &tokenizer->added_normalized : &tokenizer->added_raw;
        set->tokens[set->count++] = token;
        set->any_plain |= !token.special;
        set->starts[(uint8_t)token.text.bytes[0]] = true;
    }
    return true;
}

static int compare_tokens(const void *left, const void *right) {
    const added_token *a = left, *b = right;
    const int order = strcmp(a->text.bytes, b->text.bytes);
    return order ? order : a->id - b->id;
}

bool tgi_load_added_tokens(tgi_loader *loader, const tgi_json *json) {
    if (tgi_is_given(json) && tgi_json_type_of(json) != TGI_JSON_ARRAY)
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected an array");
    const size_t count = tgi_json_size(json);
    tgi_added_set *sets[] = {&loader->tokenizer->added_raw, &loader->tokenizer->added_normalized};
    for (size_t i = 0; i < TGI_COUNT(sets); i++)
        sets[i]->tokens = tg_arena_alloc(loader->arena, count * sizeof(added_token), loader->err);
    for (size_t i = 0; i < count && !loader->err->code; i++)
        if (!load_token(loader, tgi_json_item(json, i)))
            tgi_error_prefix(loader->err, "item %zu", i);
    for (size_t i = 0; i < TGI_COUNT(sets) && !loader->err->code; i++)
        qsort(sets[i]->tokens, sets[i]->count, sizeof(added_token), compare_tokens);
    return !loader->err->code;
}

/* The first token from `low` to `high` whose byte at `depth` is at least `byte`. */
static const added_token *lower_bound(const added_token *low, const added_token *high, size_t depth,
                                      int byte) {
    while (low < high) {
        const added_token *middle = low + (high - low) / 2;
        if ((uint8_t)middle->text.bytes[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest token that `text` starts with, or NULL. */
static const added_token *longest_match(const tgi_added_set *set, tg_text text) {
    const added_token *low = set->tokens, *high = low + set->count, *longest = NULL;
    for (size_t depth = 0; depth < text.length && text.bytes[depth] && low < high; depth++) {
        const uint8_t byte = (uint8_t)text.bytes[depth];
        low = lower_bound(low, high, depth, byte);
        high = lower_bound(low, high, depth, byte + 1);
        if (low < high && low->text.length == depth + 1)
            longest = low;
    }
    return longest;
}

static bool touches_word(tg_text text, size_t start, size_t end) {
    return (start && tgi_is_word(tgi_utf8_previous(text.bytes, &start))) ||
           (end < text.length && tgi_is_word(tgi_utf8_next(text.bytes, &end)));
}

static size_t skip_spaces_back(tg_text text, size_t at, size_t limit) {
    for (size_t next = at; at > limit && tgi_is_space(tgi_utf8_previous(text.bytes, &next));)
        at = next;
    return at;
}

static size_t skip_spaces(tg_text text, size_t at) {
    for (size_t next = at; at < text.length && tgi_is_space(tgi_utf8_next(text.bytes, &next));)
        at = next;
    return at;
}

bool tgi_split_added(tgi_encoder *encoder, const tgi_added_set *set, tg_text text,
                     bool (*rest)(tgi_encoder *encoder, tg_text text)) {
    const bool any = encoder->parse_special ? set->count > 0 : set->any_plain;
    size_t done = 0;
    for (size_t at = 0; any && at < text.length;) {
        const added_token *token = set->starts[(uint8_t)text.bytes[at]]
                                       ? longest_match(set, tgi_slice(text, at, text.length))
                                       : NULL;
        size_t start = at;
        at += token ? token->text.length : 1;
        if (!token || (token->special && !encoder->parse_special) ||
            (token->single_word && touches_word(text, start, at)))
            continue;
        /* The search goes on inside the spaces that a token strips, so `done` can be ahead. */
        const size_t end = token->rstrip ? skip_spaces(text, at > done ? at : done) : at;
        if (token->lstrip)
            start = skip_spaces_back(text, start > done ? start : done, done);
        if ((done < start && !rest(encoder, tgi_slice(text, done, start))) ||
            (start < end && !tgi_emit(encoder, token->id)))
            return false;
        done = end;
    }
    return done == text.length || rest(encoder, tgi_slice(text, done, text.length));
}
