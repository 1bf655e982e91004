/* The tokenizer in a GGUF file's metadata, as the pipeline that its tokenizer.json would have. */
#include "text/bpe.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "tokenizer.ggml."

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

#define WORDS_WITH(digits)                                                                         \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define OPENER "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define TEKKEN                                                                                     \
    OPENER UPPER "*" LOWER "+|" OPENER UPPER "+" LOWER                                             \
                 "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* A byte-level file only names how its text is split. */
typedef struct splitting {
    const char *names; /* separated by spaces */
    const char *patterns[5];
    bool nfc, ignore_merges, adds_start;
} splitting;

static const splitting splittings[] = {
    {"gpt-2 phi-2", {TGI_GPT2_PATTERN}},
    {"smollm starcoder refact", {"\\p{N}", TGI_GPT2_PATTERN}},
    {"llama-bpe llama3 llama-v3",
     {WORDS_WITH("\\p{N}{1,3}")},
     .ignore_merges = true,
     .adds_start = true},
    {"smaug-bpe dbrx", {WORDS_WITH("\\p{N}{1,3}")}},
    {"qwen2 deepseek-r1-qwen", {WORDS_WITH("\\p{N}")}, .nfc = true},
    {"tekken", {TEKKEN}, .ignore_merges = true, .adds_start = true},
    {"deepseek-coder",
     {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\\u0800-\\u9fa5\\uac00-\\ud7ff]+", "\\p{N}"}},
};

typedef struct reader {
    tgi_loader loader;
    const tg_tree *file;
    tg_static_array types; /* of the tokens; empty if all are normal */
} reader;

/* The value at a key, or `fallback`. With no fallback, which has no type, it must be there. */
static tg_static read_value(reader *in, const char *key, tg_static_type type, tg_static fallback) {
    char path[64];
    snprintf(path, sizeof path, "metadata." PREFIX "%s", key);
    const tg_static value = tg_tree_static(in->file, path, NULL);
    const bool absent = tg_tree_kind(in->file, path) == TG_NO_KIND;
    if (value.type == type)
        return value;
    if (!absent || !fallback.type)
        tg_fail(in->loader.err, TG_ERROR_FORMAT, PREFIX "%s %s", key,
                absent ? "is missing" : "has the wrong type");
    return fallback;
}

static const char *read_string(reader *in, const char *key) {
    const tg_static value = read_value(in, key, TG_STATIC_STRING, (tg_static){0});
    return value.type ? value.string : "";
}

static bool read_flag(reader *in, const char *key, bool fallback) {
    return read_value(in, key, TG_STATIC_BOOL, (tg_static){TG_STATIC_BOOL, .boolean = fallback})
        .boolean;
}

static tg_static_array read_array(reader *in, const char *key, tg_static_type type, bool required) {
    return read_value(in, key, type, (tg_static){required ? 0 : type, .array = {0}}).array;
}

static bool check_count(reader *in, const char *key, tg_static_array values) {
    const size_t count = in->loader.tokenizer->vocabulary.tokens.count;
    return values.count == count ||
           tg_fail(in->loader.err, TG_ERROR_FORMAT, PREFIX "%s has %zu items for %zu tokens", key,
                   values.count, count);
}

static int64_t type_of(const reader *in, size_t id) {
    return in->types.count ? in->types.integers[id] : NORMAL;
}

static bool load_tokens(reader *in) {
    tgi_loader *loader = &in->loader;
    const tg_static_array spellings = read_array(in, "tokens", TG_STATIC_STRINGS, true);
    in->types = read_array(in, "token_type", TG_STATIC_INTS, false);
    tgi_reserve_tokens(loader, spellings.count);
    for (size_t id = 0; id < spellings.count && !loader->err->code; id++) {
        const tg_text spelling = spellings.strings[id];
        if (tgi_utf8_check(spelling).offset < spelling.length)
            return tg_fail(loader->err, TG_ERROR_FORMAT, "token %zu is not UTF-8", id);
        tgi_append_token(loader, spelling);
    }
    if (loader->err->code || (in->types.count && !check_count(in, "token_type", in->types)))
        return false;
    for (size_t id = 0; id < spellings.count && !loader->err->code; id++) {
        const int64_t type = type_of(in, id);
        tgi_token *token = &loader->tokenizer->vocabulary.tokens.items[id];
        token->special = token->added_only = type == UNKNOWN || type == CONTROL || type == UNUSED;
        if (type == UNKNOWN || type == CONTROL || type == USER_DEFINED)
            tgi_mark_added(loader, (tgi_added_token){(int32_t)id, .special = token->special});
    }
    return !loader->err->code;
}

static void load_stage(reader *in, bool (*load)(tgi_loader *, const tgi_json *), const char *json) {
    tgi_json *stage = tgi_json_parse(json, strlen(json), "a stage", in->loader.err);
    if (stage)
        load(&in->loader, stage);
    tgi_json_free(stage);
}

#define JSON(...) #__VA_ARGS__

/* Puts a token such as "bos" on one side of each text, if the file or else `usual` says so. */
static void load_marker(reader *in, const char *name, bool usual, int64_t usual_id, tgi_ids *side) {
    char key[32];
    snprintf(key, sizeof key, "add_%s_token", name);
    if (!read_flag(in, key, usual))
        return;
    snprintf(key, sizeof key, "%s_token_id", name);
    const tg_static fallback = {usual_id < 0 ? 0 : TG_STATIC_INT, .integer = usual_id};
    const int64_t id = read_value(in, key, TG_STATIC_INT, fallback).integer;
    if (tgi_token_at(&in->loader.tokenizer->vocabulary, id))
        TGI_PUSH(&in->loader.allocator, side, (int32_t)id, in->loader.err);
    else
        tg_fail(in->loader.err, TG_ERROR_FORMAT, PREFIX "%s is not the id of a token", key);
}

static void load_byte_level(reader *in) {
    tgi_loader *loader = &in->loader;
    const char *name = read_string(in, "pre");
    const splitting *split = splittings;
    while (!tgi_is_listed(name, split->names))
        if (++split == splittings + TGI_COUNT(splittings)) {
            tg_fail(loader->err, TG_ERROR_UNSUPPORTED, PREFIX "pre \"%s\" is not implemented",
                    name);
            return;
        }
    if (split->nfc)
        load_stage(in, tgi_load_normalizer, JSON({"type" : "NFC"}));
    for (size_t i = 0; i < TGI_COUNT(split->patterns) && split->patterns[i]; i++)
        tgi_add_regex_split(loader, split->patterns[i]);
    const char *bytes =
        JSON({"type" : "ByteLevel", "add_prefix_space" : false, "use_regex" : false});
    load_stage(in, tgi_load_pre_tokenizer, bytes);
    load_stage(in, tgi_load_decoder, bytes);
    load_marker(in, "bos", split->adds_start, -1, &loader->tokenizer->before);
    load_marker(in, "eos", false, -1, &loader->tokenizer->after);

    const tg_static_array lines = read_array(in, "merges", TG_STATIC_STRINGS, true);
    tgi_pair_table *merges =
        tgi_start_bpe(loader, &(tgi_bpe_options){.ignore_merges = split->ignore_merges});
    if (!merges || !tgi_pair_reserve(merges, &loader->allocator, lines.count, loader->err))
        return;
    for (size_t rank = 0; rank < lines.count && !loader->err->code; rank++)
        if (!tgi_add_merge_line(loader, merges, lines.strings[rank], rank))
            tgi_error_prefix(loader->err, "merge %zu", rank);
}

/* Lower for a higher score, and equal for equal ones. */
static uint32_t rank_of(double score) {
    const float cost = 0 - (float)score;
    uint32_t bits = 0;
    memcpy(&bits, &cost, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

/* Any two tokens that spell a third merge, by that one's score. */
static void add_merges_of(tgi_loader *loader, tgi_pair_table *merges, int32_t id, double score) {
    const tgi_vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    const tg_text whole = {vocabulary->tokens.items[id].spelling,
                           vocabulary->tokens.items[id].length};
    for (size_t cut = 1; cut < whole.length && !loader->err->code; cut++) {
        if (tgi_utf8_continues(whole.bytes[cut]))
            continue;
        const int32_t left = tgi_find_model_token(vocabulary, tgi_text_part(whole, 0, cut));
        const int32_t right =
            left < 0 ? -1
                     : tgi_find_model_token(vocabulary, tgi_text_part(whole, cut, whole.length));
        tgi_pair *merge =
            right < 0 ? NULL : tgi_pair_add(merges, &loader->allocator, left, right, loader->err);
        if (merge)
            *merge = (tgi_pair){merge->key, id, rank_of(score)};
    }
}

static void load_sentencepiece(reader *in) {
    tgi_loader *loader = &in->loader;
    const bool prefix = read_flag(in, "add_space_prefix", true);
    if (read_flag(in, "remove_extra_whitespaces", false))
        tg_fail(loader->err, TG_ERROR_UNSUPPORTED,
                PREFIX "remove_extra_whitespaces is not implemented");
    if (prefix)
        load_stage(in, tgi_load_normalizer, JSON({"type" : "Prepend", "prepend" : " "}));
    load_stage(in, tgi_load_normalizer,
               JSON({"type" : "Replace", "pattern" : {"String" : " "}, "content" : "▁"}));
    load_stage(in, tgi_load_decoder,
               JSON({"type" : "Replace", "pattern" : {"String" : "▁"}, "content" : " "}));
    load_stage(in, tgi_load_decoder, JSON({"type" : "ByteFallback"}));
    loader->tokenizer->joined.stripped = tgi_text_of(" ");
    loader->tokenizer->joined.strip_count = prefix;
    load_marker(in, "bos", true, 1, &loader->tokenizer->before);
    load_marker(in, "eos", false, 2, &loader->tokenizer->after);

    const tg_static_array scores = read_array(in, "scores", TG_STATIC_FLOATS, true);
    tgi_bpe_options options = {.unknown = "<unk>", .fuse_unknown = true, .byte_fallback = true};
    for (size_t id = 0; id < in->types.count; id++)
        if (type_of(in, id) == UNKNOWN)
            options.unknown = tg_token_text(loader->tokenizer, (int32_t)id);
    tgi_pair_table *merges =
        check_count(in, "scores", scores) ? tgi_start_bpe(loader, &options) : NULL;
    for (size_t id = 0; merges && id < scores.count; id++)
        if (type_of(in, id) == NORMAL || type_of(in, id) == USER_DEFINED)
            add_merges_of(loader, merges, (int32_t)id, scores.reals[id]);
}

tg_tokenizer *tg_tokenizer_from_gguf(tg_arena *arena, const tg_tree *file, tg_error *err) {
    TGI_ENTER(err, NULL);
    reader in = {.file = file};
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(file, err) ||
        !tgi_start_loading(&in.loader, arena, err))
        return NULL;
    const char *model = read_string(&in, "model");
    if (!tgi_is_listed(model, "gpt2 llama"))
        tg_fail(err, TG_ERROR_UNSUPPORTED, PREFIX "model \"%s\" is not implemented", model);
    else if (load_tokens(&in))
        (strcmp(model, "gpt2") ? load_sentencepiece : load_byte_level)(&in);
    return err->code ? NULL : in.loader.tokenizer;
}
