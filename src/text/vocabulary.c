#include "text/vocabulary.h"

#include "text/tokenizer.h"

#include <inttypes.h>
#include <string.h>

static uint64_t hash_of(tg_text spelling) {
    return tgi_hash_bytes(0, spelling.bytes, spelling.length);
}

static tgi_token *find_first(const tgi_vocabulary *vocabulary, tg_text spelling, uint64_t hash) {
    for (size_t probe = 0, id = 0; tgi_table_next(&vocabulary->ids, hash, &probe, &id);) {
        tgi_token *token = &vocabulary->tokens.items[id];
        if (token->length == spelling.length &&
            !memcmp(token->spelling, spelling.bytes, spelling.length))
            return token;
    }
    return NULL;
}

bool tgi_add_token(tgi_loader *loader, tg_text spelling, int64_t id) {
    tgi_vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    if (id < 0 || id >= TGI_MOST_TOKENS)
        return tg_fail(loader->err, id < 0 ? TG_ERROR_FORMAT : TG_ERROR_LIMIT,
                       "the token \"%s\" has the id %" PRId64 "; ids go from 0 to %d",
                       spelling.bytes, id, TGI_MOST_TOKENS - 1);
    if (spelling.length > TGI_LONGEST_TOKEN)
        return tg_fail(loader->err, TG_ERROR_LIMIT, "a token has more than %d bytes",
                       TGI_LONGEST_TOKEN);
    const tgi_token *holder = tgi_token_at(vocabulary, id);
    if (holder)
        return tg_fail(loader->err, TG_ERROR_FORMAT,
                       "the tokens \"%s\" and \"%s\" share the id %" PRId64, holder->spelling,
                       spelling.bytes, id);
    while (vocabulary->tokens.count <= (size_t)id)
        if (!TGI_PUSH(&loader->allocator, &vocabulary->tokens, (tgi_token){0}, loader->err))
            return false;
    vocabulary->tokens.items[id] = (tgi_token){.spelling = spelling.bytes,
                                               .last = (int32_t)id,
                                               .length = (uint16_t)spelling.length,
                                               .decoded = spelling.bytes};
    if (spelling.length > vocabulary->longest)
        vocabulary->longest = spelling.length;
    vocabulary->used++;
    const uint64_t hash = hash_of(spelling);
    tgi_token *first = find_first(vocabulary, spelling, hash);
    if (first)
        first->last = (int32_t)id;
    return first ||
           tgi_table_add(&vocabulary->ids, &loader->allocator, hash, (size_t)id, loader->err);
}

bool tgi_reserve_tokens(tgi_loader *loader, size_t count) {
    if (count > TGI_MOST_TOKENS)
        return tg_fail(loader->err, TG_ERROR_LIMIT, "there are more than %d tokens",
                       TGI_MOST_TOKENS);
    /* The spare room saves doubling the array for a few added tokens. */
    return TGI_RESERVE(&loader->allocator, &loader->tokenizer->vocabulary.tokens,
                       count + count / 64, loader->err);
}

bool tgi_append_token(tgi_loader *loader, tg_text spelling) {
    const size_t id = loader->tokenizer->vocabulary.tokens.count;
    spelling = tgi_keep_text(loader->arena, spelling, loader->err);
    return spelling.bytes && tgi_add_token(loader, spelling, (int64_t)id);
}

bool tgi_load_vocabulary(tgi_loader *loader, const tgi_json *model) {
    const tgi_json *entries = tgi_field(model, "vocab", TGI_JSON_OBJECT, loader->err);
    size_t size = 0;
    for (tgi_json_member entry = {0}; tgi_json_next(entries, &entry);)
        size += strlen(entry.key) + 1;
    char *spellings = tg_arena_alloc(loader->arena, size, loader->err);
    if (!spellings || !tgi_reserve_tokens(loader, tgi_json_size(entries)))
        return false;
    for (tgi_json_member entry = {0}; tgi_json_next(entries, &entry);) {
        if (tgi_json_type_of(entry.value) != TGI_JSON_INTEGER)
            return tg_fail(loader->err, TG_ERROR_FORMAT, "the id of \"%s\" must be an integer",
                           entry.key);
        const size_t length = tgi_json_copy_key(spellings, entry.key);
        if (!tgi_add_token(loader, (tg_text){spellings, length}, tgi_json_integer(entry.value)))
            return false;
        spellings += length + 1;
    }
    return true;
}

void tgi_vocabulary_free(tgi_vocabulary *vocabulary, const tg_allocator *allocator) {
    tgi_free(allocator, vocabulary->tokens.items);
    tgi_table_free(&vocabulary->ids, allocator);
}

int32_t tgi_find_token(const tgi_vocabulary *vocabulary, tg_text spelling) {
    if (spelling.length > vocabulary->longest)
        return -1;
    const tgi_token *first = find_first(vocabulary, spelling, hash_of(spelling));
    return first ? first->last : -1;
}

int32_t tgi_find_model_token(const tgi_vocabulary *vocabulary, tg_text spelling) {
    const int32_t id = tgi_find_token(vocabulary, spelling);
    return id >= 0 && vocabulary->tokens.items[id].added_only ? -1 : id;
}

int32_t tgi_require_token(tgi_loader *loader, tg_text spelling) {
    const int32_t id = tgi_find_token(&loader->tokenizer->vocabulary, spelling);
    if (id < 0)
        tg_fail(loader->err, TG_ERROR_FORMAT, "the token \"%.*s\" is not in the vocabulary",
                (int)spelling.length, spelling.bytes);
    return id;
}
