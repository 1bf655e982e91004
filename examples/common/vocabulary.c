#include "common/vocabulary.h"

#include "common/text_file.h"

const tg_tokenizer *tokenizer_load(tg_arena *arena, const model_files *files, tg_error *err) {
    return files->gguf ? tg_tokenizer_from_gguf(arena, files->gguf, err)
                       : tg_tokenizer_load(arena, files->path, err);
}

int32_t start_token(tg_arena *arena, const tg_tokenizer *tokenizer, tg_error *err) {
    const tg_tokens whole = tg_encode(arena, tokenizer, "a", 1, NULL, err);
    const tg_tokens bare =
        tg_encode(arena, tokenizer, "a", 1, &(tg_encode_options){.bare = true}, err);
    return bare.count && whole.ids[0] != bare.ids[0] ? whole.ids[0] : -1;
}

static int32_t id_of(const json_t *value) {
    const double id = json_is_number(value) ? json_number_value(value) : -1;
    return id >= 0 && id <= INT32_MAX ? (int32_t)id : -1;
}

tg_tokens config_tokens(tg_arena *arena, config settings, const char *key, tg_error *err) {
    const json_t *value = json_object_get(settings.json, key);
    const size_t count = json_is_array(value) ? json_array_size(value) : 1;
    int32_t *ids = tg_arena_alloc(arena, count * sizeof *ids, err);
    for (size_t i = 0; ids && i < count; i++)
        ids[i] = id_of(json_is_array(value) ? json_array_get(value, i) : value);
    return (tg_tokens){ids, ids ? count : 0};
}

/* The converter keeps one of a model's end tokens, so the usual others are known by name. */
static tg_tokens gguf_end_tokens(tg_arena *arena, config metadata, const tg_tokenizer *tokenizer,
                                 tg_error *err) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>"};
    enum { KEYS = sizeof keys / sizeof *keys, COUNT = KEYS + sizeof names / sizeof *names };
    int32_t *ids = tg_arena_alloc(arena, COUNT * sizeof *ids, err);
    for (int i = 0; ids && i < COUNT; i++)
        ids[i] = i < KEYS ? id_of(json_object_get(metadata.json, keys[i]))
                          : tg_token_id(tokenizer, names[i - KEYS]);
    return (tg_tokens){ids, ids ? COUNT : 0};
}

tg_tokens end_tokens(tg_arena *arena, const model_files *files, const tg_tokenizer *tokenizer,
                     tg_error *err) {
    if (files->gguf)
        return gguf_end_tokens(arena, files->settings, tokenizer, err);
    config settings = config_load_optional(arena, files->path, "generation_config.json", err);
    if (!config_has(settings, "eos_token_id"))
        settings = files->settings;
    return config_tokens(arena, settings, "eos_token_id", err);
}

const char *chat_template(tg_arena *arena, const model_files *files, tg_error *err) {
    if (files->gguf)
        return config_string(files->settings, "tokenizer.chat_template", NULL, err);
    const char *text =
        read_optional_text(arena, join_path(arena, files->path, "chat_template.jinja", err), err);
    if (text)
        return text;
    return config_string(config_load_optional(arena, files->path, "tokenizer_config.json", err),
                         "chat_template", NULL, err);
}
