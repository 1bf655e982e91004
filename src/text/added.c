/* Added tokens, which are found in the text before the model sees it. */
#include "text/tokenizer.h"

static bool insert(tgi_loader *loader, tgi_added_set *set, tg_text text, tgi_added_token token) {
    if (!tgi_trie_add(&set->trie, &loader->allocator, text, false, (int32_t)set->tokens.count,
                      loader->err))
        return false;
    set->any_plain |= !token.special;
    set->starts[(uint8_t)text.bytes[0]] = true;
    return TGI_PUSH(&loader->allocator, &set->tokens, token, loader->err);
}

void tgi_added_set_free(tgi_added_set *set, const tg_allocator *allocator) {
    tgi_free(allocator, set->tokens.items);
    tgi_free(allocator, set->trie.slots);
}

/* Like the tokenizers package, this goes by the token's text and place, and not by its "id". */
static int32_t assign_id(tgi_loader *loader, tg_text content) {
    tgi_vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    const int32_t known = tgi_find_token(vocabulary, content);
    if (known >= 0)
        return known;
    const int32_t id = (int32_t)vocabulary->used;
    if (!tgi_add_token(loader, content, id))
        return -1;
    vocabulary->tokens.items[id].added_only = true;
    return id;
}

static tg_text keep_normalized(tgi_loader *loader, tg_text text) {
    tgi_encoder encoder = {loader->tokenizer, loader->allocator, .is_loading = true,
                           .err = loader->err};
    text = tgi_normalize(&encoder, &text) ? tgi_keep_text(loader->arena, text, loader->err)
                                          : (tg_text){0};
    tgi_encoder_free(&encoder);
    return text;
}

bool tgi_mark_added(tgi_loader *loader, tgi_added_token token) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    tgi_token *entry = &tokenizer->vocabulary.tokens.items[token.id];
    tg_text text = {entry->spelling, entry->length};
    if (token.normalized)
        text = keep_normalized(loader, text);
    if (loader->err->code)
        return false;
    entry->special |= token.special;
    entry->decoded = text.bytes;
    if (text.length > tokenizer->vocabulary.longest)
        tokenizer->vocabulary.longest = text.length;
    tgi_added_set *set = token.normalized ? &tokenizer->added_normalized : &tokenizer->added_raw;
    return !text.length || insert(loader, set, text, token);
}

static bool load_token(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    tgi_check_fields(json, "id content special single_word lstrip rstrip normalized", err);
    tg_text text = tgi_text_of_json(tgi_field(json, "content", TGI_JSON_STRING, err));
    text = tgi_keep_text(loader->arena, text, err);
    tgi_added_token token = {
        .special = tgi_flag_field(json, "special", false, err),
        .single_word = tgi_flag_field(json, "single_word", false, err),
        .lstrip = tgi_flag_field(json, "lstrip", false, err),
        .rstrip = tgi_flag_field(json, "rstrip", false, err),
    };
    token.normalized = tgi_flag_field(json, "normalized", !token.special, err);
    if (err->code || !text.length)
        return !err->code;
    token.id = assign_id(loader, text);
    return token.id >= 0 && tgi_mark_added(loader, token);
}

bool tgi_load_added_tokens(tgi_loader *loader, const tgi_json *json) {
    if (tgi_is_given(json) && tgi_json_type_of(json) != TGI_JSON_ARRAY)
        return tg_fail(loader->err, TG_ERROR_FORMAT, "expected an array");
    for (size_t i = 0; i < tgi_json_size(json); i++)
        if (!load_token(loader, tgi_json_item(json, i)))
            return tgi_error_prefix(loader->err, "item %zu", i);
    return true;
}

/* The longest token that starts at `*at`, or NULL. Moves past it, or else past one byte. */
static const tgi_added_token *take_longest(const tgi_added_set *set, tg_text text, size_t *at) {
    const tgi_added_token *longest = NULL;
    uint32_t node = 0;
    for (size_t i = (*at)++; i < text.length;) {
        const tgi_pair *edge = tgi_pair_find(&set->trie, node, (uint8_t)text.bytes[i++]);
        if (!edge)
            break;
        node = edge->number;
        if (edge->id >= 0) {
            longest = &set->tokens.items[edge->id];
            *at = i;
        }
    }
    return longest;
}

static bool touches_word(tg_text text, size_t start, size_t end) {
    return (start && tgi_is_word(tgi_utf8_previous(text.bytes, &start))) ||
           (end < text.length && tgi_is_word(tgi_utf8_next(text.bytes, &end)));
}

bool tgi_split_added(tgi_encoder *encoder, const tgi_added_set *set, tg_text text,
                     bool (*rest)(tgi_encoder *encoder, tg_text text)) {
    const bool any = encoder->parse_special ? set->tokens.count > 0 : set->any_plain;
    size_t done = 0;
    for (size_t at = 0; any && at < text.length;) {
        if (!set->starts[(uint8_t)text.bytes[at]]) {
            at++;
            continue;
        }
        size_t start = at;
        const tgi_added_token *token = take_longest(set, text, &at);
        if (!token || (token->special && !encoder->parse_special) ||
            (token->single_word && touches_word(text, start, at)))
            continue;
        /* The search goes on inside the spaces that a token strips, so `done` can be ahead. */
        const size_t end = token->rstrip ? tgi_skip_spaces(text, at > done ? at : done) : at;
        if (token->lstrip)
            start = tgi_skip_spaces_back(text, start > done ? start : done, done);
        if ((done < start && !rest(encoder, tgi_text_part(text, done, start))) ||
            (start < end && !tgi_emit(encoder, token->id)))
            return false;
        done = end;
    }
    return done == text.length || rest(encoder, tgi_text_part(text, done, text.length));
}
