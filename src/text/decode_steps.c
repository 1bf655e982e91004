/* The types of decoder. Each is a step that rewrites one token, or a rule for the joined text. */
#include "text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

/* A token that is not spelled in bytes, as an added one may be, stands for itself. */
static size_t unspell_bytes(const void *settings, char *token, size_t length, bool first) {
    (void)settings, (void)first;
    for (size_t at = 0; at < length;)
        if (tgi_spelled_byte(tgi_utf8_next(token, &at)) < 0)
            return length;
    size_t count = 0;
    for (size_t at = 0; at < length;)
        token[count++] = (char)tgi_spelled_byte(tgi_utf8_next(token, &at));
    return count;
}

static size_t separate_by_space(const void *settings, char *token, size_t length, bool first) {
    (void)settings;
    if (first)
        return length;
    memmove(token + 1, token, length);
    token[0] = ' ';
    return length + 1;
}

static size_t join_word_pieces(const void *settings, char *token, size_t length, bool first) {
    const size_t prefix_length = strlen(settings);
    if (first || length < prefix_length || memcmp(token, settings, prefix_length) != 0)
        return separate_by_space(NULL, token, length, first);
    memmove(token, token + prefix_length, length - prefix_length);
    return length - prefix_length;
}

/* `to` is no longer than `from`. */
static size_t replace_all(char *token, size_t length, const char *from, const char *to) {
    const size_t from_length = strlen(from);
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        if (token[at] != *from || length - at < from_length ||
            memcmp(token + at, from, from_length) != 0) {
            token[count++] = token[at++];
            continue;
        }
        for (const char *next = to; *next; next++)
            token[count++] = *next;
        at += from_length;
    }
    return count;
}

static size_t clean_up_spaces(const void *settings, char *token, size_t length, bool first) {
    (void)settings, (void)first;
    static const char *const rules[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    /* Nearly every token has one space at most, at its start, so one byte rules most rules out. */
    const bool inner_space = length > 1 && memchr(token + 1, ' ', length - 1);
    for (size_t i = 0; i < TGI_COUNT(rules) && length > 1; i++)
        if (inner_space || token[1] == rules[i][0][1])
            length = replace_all(token, length, rules[i][0], rules[i][1]);
    return length;
}

typedef struct substitution {
    const char *from, *to;
    const char *to_in_first; /* in the first token */
} substitution;

static size_t substitute(const void *settings, char *token, size_t length, bool first) {
    const substitution *rule = settings;
    return replace_all(token, length, rule->from, first ? rule->to_in_first : rule->to);
}

static size_t unspell_byte_token(const void *settings, char *token, size_t length, bool first) {
    (void)settings, (void)first;
    if (length != strlen("<0x00>") || memcmp(token, "<0x", 3) != 0 || token[5] != '>' ||
        strspn(token + 3, "0123456789ABCDEFabcdef") != 2)
        return length;
    token[0] = (char)strtol(token + 3, NULL, 16);
    return 1;
}

static bool add_step(tgi_loader *loader, tgi_decode_step step) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    const size_t count = tokenizer->decoder_count;
    /* These join tokens, so a later step could not stream. */
    const char *joiner = tokenizer->joined.fused           ? "Fuse"
                         : tokenizer->joined.byte_fallback ? "ByteFallback"
                         : count && tokenizer->decoders[count - 1].run == unspell_bytes
                             ? "ByteLevel"
                             : NULL;
    if (joiner)
        return tg_fail(loader->err, TG_ERROR_UNSUPPORTED,
                       "this decoder after %s is not implemented", joiner);
    if (loader->err->code || !tgi_room_for_step(count, loader->err))
        return false;
    tokenizer->decoders[tokenizer->decoder_count++] = step;
    return true;
}

static bool load_byte_level(tgi_loader *loader, const tgi_json *json) {
    (void)json;
    return add_step(loader, (tgi_decode_step){unspell_bytes});
}

static bool load_wordpiece(tgi_loader *loader, const tgi_json *json) {
    tg_text prefix = tgi_text_of(tgi_string_field(json, "prefix", "##", loader->err));
    prefix = tgi_keep_text(loader->arena, prefix, loader->err);
    const bool clean_up = tgi_flag_field(json, "cleanup", true, loader->err);
    return add_step(loader, (tgi_decode_step){join_word_pieces, prefix.bytes}) &&
           (!clean_up || add_step(loader, (tgi_decode_step){clean_up_spaces}));
}

static bool add_substitution(tgi_loader *loader, substitution chosen) {
    substitution *rule = tg_arena_alloc(loader->arena, sizeof *rule, loader->err);
    if (rule)
        *rule = chosen;
    return add_step(loader, (tgi_decode_step){substitute, rule});
}

static bool load_replace(tgi_loader *loader, const tgi_json *json) {
    bool literal = false;
    const tg_text from = tgi_pattern_field(loader, json, &literal);
    const tg_text to = tgi_text_field(loader, json, "content");
    if (!literal || !from.length || to.length > from.length)
        return tg_fail(loader->err, TG_ERROR_UNSUPPORTED,
                       "only a String with a content no longer than itself is implemented");
    return add_substitution(loader, (substitution){from.bytes, to.bytes, to.bytes});
}

static bool load_metaspace(tgi_loader *loader, const tgi_json *json) {
    const tgi_metaspace *rule = tgi_read_metaspace(loader, json);
    return rule &&
           add_substitution(loader, (substitution){rule->replacement.bytes, " ",
                                                   rule->prepend == TGI_PREPEND_NEVER ? " " : ""});
}

static bool load_byte_fallback(tgi_loader *loader, const tgi_json *json) {
    (void)json;
    return loader->tokenizer->joined.byte_fallback =
               add_step(loader, (tgi_decode_step){unspell_byte_token});
}

static bool load_fuse(tgi_loader *loader, const tgi_json *json) {
    (void)json;
    loader->tokenizer->joined.fused = true;
    return true;
}

static bool load_strip(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    tgi_joined_text *joined = &loader->tokenizer->joined;
    if (!joined->fused || joined->stripped.length ||
        tgi_json_integer(tgi_field(json, "stop", TGI_JSON_INTEGER, err)))
        return tg_fail(err, TG_ERROR_UNSUPPORTED,
                       "only one, after Fuse and with a \"stop\" of 0, is implemented");
    joined->stripped = tgi_character_field(loader, json, "content");
    joined->strip_count = tgi_json_integer(tgi_field(json, "start", TGI_JSON_INTEGER, err));
    return !err->code;
}

bool tgi_load_decoder(tgi_loader *loader, const tgi_json *json) {
    static const tgi_component decoders[] = {
        {"ByteFallback", "", load_byte_fallback},
        {"ByteLevel", "add_prefix_space trim_offsets use_regex", load_byte_level},
        {"Fuse", "", load_fuse},
        {"Metaspace", TGI_METASPACE_FIELDS, load_metaspace},
        {"Replace", "pattern content", load_replace},
        {"Strip", "content start stop", load_strip},
        {"WordPiece", "prefix cleanup", load_wordpiece},
    };
    return tgi_is_given(json)
               ? tgi_load_stage(loader, json, "decoders", decoders, TGI_COUNT(decoders))
               : add_step(loader, (tgi_decode_step){separate_by_space});
}
