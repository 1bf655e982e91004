/* Added tokens, which are found in the text before the model sees it. */
#include "text/tokenizer.h"

/* It bounds the work for each byte of text. */
enum { LONGEST_TOKEN = 4096 };

typedef struct tgi_added_node {
    bool ends_token;
    bool special, single_word, lstrip, rstrip;
    int32_t id;
} node;

/* `parent` is a node's index plus one, or 0 for the root. */
static uint64_t hash_edge(size_t parent, char byte) {
    return tgi_hash_pair((uint32_t)parent, (uint8_t)byte);
}

static bool find_child(const tgi_added_set *set, size_t parent, char byte, size_t *child) {
    size_t probe = 0;
    return tgi_table_next(&set->edges, hash_edge(parent, byte), &probe, child);
}

static bool insert(tgi_loader *loader, tgi_added_set *set, tg_text text, node token) {
    size_t child = 0;
    for (size_t i = 0, parent = 0; i < text.length; i++, parent = child + 1) {
        if (find_child(set, parent, text.bytes[i], &child))
            continue;
        child = set->nodes.count;
        if (!TGI_PUSH(&loader->allocator, &set->nodes, (node){0}, loader->err) ||
            !tgi_table_add(&set->edges, &loader->allocator, hash_edge(parent, text.bytes[i]), child,
                           loader->err))
            return false;
    }
    set->nodes.items[child] = token;
    set->any_plain |= !token.special;
    set->starts[(uint8_t)text.bytes[0]] = true;
    return true;
}

void tgi_added_set_free(tgi_added_set *set, const tg_allocator *allocator) {
    tgi_free(allocator, set->nodes.items);
    tgi_table_free(&set->edges, allocator);
}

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
    tg_text text = tgi_text_of_json(tgi_field(json, "content", TGI_JSON_STRING, err));
    if (text.length > LONGEST_TOKEN)
        return tg_fail(err, TG_ERROR_LIMIT, "it has more than %d bytes", LONGEST_TOKEN);
    text = tgi_keep_text(loader->arena, text, err);
    node token = {
        .ends_token = true,
        .special = tgi_flag_field(json, "special", false, err),
        .single_word = tgi_flag_field(json, "single_word", false, err),
        .lstrip = tgi_flag_field(json, "lstrip", false, err),
        .rstrip = tgi_flag_field(json, "rstrip", false, err),
    };
    const bool normalized = tgi_flag_field(json, "normalized", !token.special, err);
    if (err->code || !text.length)
        return !err->code;
    token.id = assign_id(loader, text);
    if (normalized)
        text = keep_normalized(loader, text);
    if (err->code)
        return false;

    tgi_vocabulary *vocabulary = &tokenizer->vocabulary;
    vocabulary->tokens.items[token.id].special |= token.special;
    vocabulary->tokens.items[token.id].decoded = text.bytes;
    if (text.length > vocabulary->longest)
        vocabulary->longest = text.length;
    tgi_added_set *set = normalized ? &tokenizer->added_normalized : &tokenizer->added_raw;
    return !text.length || insert(loader, set, text, token);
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
static const node *take_longest(const tgi_added_set *set, tg_text text, size_t *at) {
    const node *longest = NULL;
    for (size_t i = (*at)++, parent = 0, child = 0;
         i < text.length && find_child(set, parent, text.bytes[i++], &child); parent = child + 1) {
        if (set->nodes.items[child].ends_token) {
            longest = &set->nodes.items[child];
            *at = i;
        }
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
    const bool any = encoder->parse_special ? set->nodes.count > 0 : set->any_plain;
    size_t done = 0;
    for (size_t at = 0; any && at < text.length;) {
        if (!set->starts[(uint8_t)text.bytes[at]]) {
            at++;
            continue;
        }
        size_t start = at;
        const node *token = take_longest(set, text, &at);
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
