/* Loading a tokenizer.json, and looking tokens up. */
#include "text/tokenizer.h"

#include "base/file.h"

#include <string.h>
#include <tgraph/io.h>

enum { LARGEST_FILE = 64 << 20 };

/* Older files leave the type out. */
static const char *implied_model_type(const tgi_json *model) {
    if (tgi_json_get(model, "merges"))
        return "BPE";
    if (tgi_json_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    return tgi_json_type_of(tgi_json_get(model, "vocab")) == TGI_JSON_ARRAY ? "Unigram"
                                                                            : "WordLevel";
}

static bool load_model(tgi_loader *loader, const tgi_json *json) {
    static const tgi_component models[] = {
        {"BPE",
         "vocab merges dropout unk_token fuse_unk continuing_subword_prefix end_of_word_suffix "
         "byte_fallback ignore_merges",
         tgi_load_bpe},
        {"Unigram", "vocab unk_id byte_fallback", tgi_load_unigram},
        {"WordPiece", "vocab unk_token continuing_subword_prefix max_input_chars_per_word",
         tgi_load_wordpiece},
    };
    const char *type = tgi_string_field(json, "type", implied_model_type(json), loader->err);
    return tgi_load_as(loader, json, type, models, TGI_COUNT(models));
}

static bool load_document(tgi_loader *loader, const tgi_json *document) {
    /* Each may rely on those before it. */
    static const struct {
        const char *key;
        bool (*load)(tgi_loader *loader, const tgi_json *json);
    } stages[] = {
        {"normalizer", tgi_load_normalizer},
        {"pre_tokenizer", tgi_load_pre_tokenizer},
        {"model", load_model},
        {"added_tokens", tgi_load_added_tokens},
        {"post_processor", tgi_load_post_processor},
        {"decoder", tgi_load_decoder},
    };
    tg_error *err = loader->err;
    if (tgi_json_type_of(tgi_json_get(document, "model")) != TGI_JSON_OBJECT)
        return tg_fail(err, TG_ERROR_FORMAT, "not a tokenizer.json: it has no \"model\" object");
    const char *version = tgi_string_field(document, "version", "1.0", err);
    if (strcmp(version, "1.0") != 0)
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "the version \"%s\" is not implemented", version);
    tgi_check_fields(document,
                     "version truncation padding normalizer pre_tokenizer model added_tokens "
                     "post_processor decoder",
                     err);
    for (size_t i = 0; i < TGI_COUNT(stages) && !err->code; i++)
        if (!stages[i].load(loader, tgi_json_get(document, stages[i].key)))
            tgi_error_prefix(err, "%s", stages[i].key);
    return !err->code;
}

static void free_tokenizer(void *object) {
    tg_tokenizer *tokenizer = object;
    tgi_vocabulary_free(&tokenizer->vocabulary, &tokenizer->allocator);
    tgi_added_set_free(&tokenizer->added_raw, &tokenizer->allocator);
    tgi_added_set_free(&tokenizer->added_normalized, &tokenizer->allocator);
    tgi_free(&tokenizer->allocator, tokenizer->before.items);
    tgi_free(&tokenizer->allocator, tokenizer->after.items);
}

bool tgi_start_loading(tgi_loader *loader, tg_arena *arena, tg_error *err) {
    tg_tokenizer *tokenizer = tg_arena_alloc(arena, sizeof *tokenizer, err);
    if (!tokenizer)
        return false;
    tokenizer->allocator = tg_arena_allocator(arena);
    *loader = (tgi_loader){arena, tokenizer->allocator, tokenizer, .err = err};
    return tg_arena_defer(arena, free_tokenizer, tokenizer, err);
}

static tg_tokenizer *load_gguf(tg_arena *arena, const char *path, tg_error *err) {
    tg_arena *scratch = tg_arena_new(&(tg_arena_options){tg_arena_allocator(arena)}, err);
    const tg_tree *file = tg_load(scratch, path, NULL, err);
    tg_tokenizer *tokenizer = tg_tokenizer_from_gguf(arena, file, err);
    if (file && !tokenizer)
        tgi_error_prefix(err, "%s", path);
    tg_arena_free(scratch);
    return tokenizer;
}

tg_tokenizer *tg_tokenizer_load(tg_arena *arena, const char *path, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(path, err))
        return NULL;
    if (tgi_has_suffix(path, ".gguf"))
        return load_gguf(arena, path, err);
    tgi_loader loader;
    if (!tgi_start_loading(&loader, arena, err))
        return NULL;
    tgi_pool pool = {.allocator = loader.allocator};
    if (tgi_is_folder(path))
        path = tgi_pool_format(&pool, err, "%s/tokenizer.json", path);
    tgi_json *document = tgi_json_load(&loader.allocator, path, LARGEST_FILE, err);
    if (document && !load_document(&loader, document))
        tgi_error_prefix(err, "%s", path);
    tgi_json_free(document);
    tgi_pool_clear(&pool);
    return err->code ? NULL : loader.tokenizer;
}

int32_t tg_tokenizer_size(const tg_tokenizer *tokenizer) {
    return tokenizer ? (int32_t)tokenizer->vocabulary.tokens.count : 0;
}

int32_t tg_token_id(const tg_tokenizer *tokenizer, const char *token) {
    return tokenizer && token ? tgi_find_token(&tokenizer->vocabulary, tgi_text_of(token)) : -1;
}

const char *tg_token_text(const tg_tokenizer *tokenizer, int32_t id) {
    const tgi_token *token = tokenizer ? tgi_token_at(&tokenizer->vocabulary, id) : NULL;
    return token ? token->spelling : NULL;
}
