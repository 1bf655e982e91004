/* Unicode's normal forms, Lowercase and BERT's normalizer, which are choices from one set of rules.
 */
#include "text/tokenizer.h"

#include "text/versions.h"

#include <string.h>

enum {
    DROPPED = -1,
    LONGEST_DECOMPOSITION = 18,
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
    HANGUL_O_YAE = 0x11A7, /* utf8proc 2.8 loses this vowel after a syllable */
    REPLACEMENT = 0xFFFD,
};

/* In the order in which they apply. */
typedef struct rules {
    bool clean, space_ideographs;
    bool decompose, compatibility, compose;
    bool strip_accents, lowercase;
    int16_t ascii[256]; /* what the rules make of each byte; DROPPED for those past ASCII too */
} rules;

static int32_t clean(int32_t character) {
    if (character == '\t' || character == '\n' || character == '\r')
        return ' ';
    const utf8proc_category_t category = tgi_unicode8_category(character);
    if (category >= UTF8PROC_CATEGORY_CC || character == REPLACEMENT)
        return DROPPED;
    return category >= UTF8PROC_CATEGORY_ZS ? ' ' : character;
}

/* The blocks that BERT's normalizer sets apart, which are not all that Unicode has. */
static bool is_ideograph(int32_t character) {
    static const int32_t blocks[][2] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
    };
    for (size_t i = 0; i < TGI_COUNT(blocks) && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1])
            return true;
    return false;
}

/* Fills `encoder->characters`, with the rules applied up to decomposition. */
static bool read_characters(tgi_encoder *encoder, const rules *rule, tg_text text) {
    const utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (rule->compatibility ? UTF8PROC_COMPAT : 0);
    encoder->characters.count = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t character = tgi_utf8_next(text.bytes, &at);
        if (rule->clean)
            character = clean(character);
        if (character == DROPPED)
            continue;
        if (!TGI_RESERVE(&encoder->allocator, &encoder->characters,
                         encoder->characters.count + LONGEST_DECOMPOSITION + 2, encoder->err))
            return false;
        int32_t *out = encoder->characters.items + encoder->characters.count;
        const bool spaced = rule->space_ideographs && is_ideograph(character);
        if (spaced)
            *out++ = ' ';
        if (rule->decompose && !tgi_unicode9_is_inert(character))
            out += utf8proc_decompose_char(character, out, LONGEST_DECOMPOSITION, options, NULL);
        else
            *out++ = character;
        if (spaced)
            *out++ = ' ';
        encoder->characters.count = (size_t)(out - encoder->characters.items);
    }
    return true;
}

static int combining_class(int32_t character) {
    const int current = utf8proc_get_property(character)->combining_class;
    return current && tgi_unicode9_is_inert(character) ? 0 : current;
}

/* A stable counting sort by combining class. utf8proc's own is quadratic in a run of marks. */
static bool sort_marks(tgi_encoder *encoder, size_t start, size_t end) {
    const size_t count = end - start;
    if (!TGI_RESERVE(&encoder->allocator, &encoder->characters, encoder->characters.count + count,
                     encoder->err))
        return false;
    int32_t *marks = encoder->characters.items + start;
    int32_t *sorted = encoder->characters.items + encoder->characters.count;
    size_t places[256 + 1] = {0};
    for (size_t i = 0; i < count; i++)
        places[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < TGI_COUNT(places); i++)
        places[i] += places[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[places[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
    return true;
}

static bool order_marks(tgi_encoder *encoder) {
    for (size_t start = 0, end = 0; start < encoder->characters.count; start = ++end) {
        bool ordered = true;
        for (int previous = 0; end < encoder->characters.count; end++) {
            const int current = combining_class(encoder->characters.items[end]);
            if (!current)
                break;
            ordered &= previous <= current;
            previous = current;
        }
        if (!ordered && !sort_marks(encoder, start, end))
            return false;
    }
    return true;
}

/* In place. utf8proc sees only the stretches between characters that must be left alone. */
static size_t compose(int32_t *characters, size_t count) {
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && characters[end] != HANGUL_O_YAE &&
               !tgi_unicode9_is_inert(characters[end]))
            end++;
        memmove(characters + kept, characters + start, (end - start) * sizeof *characters);
        kept += (size_t)utf8proc_normalize_utf32(characters + kept, (utf8proc_ssize_t)(end - start),
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        if (end < count)
            characters[kept++] = characters[end];
    }
    return kept;
}

/* Appends `encoder->characters`, with the rules after composition applied. */
static bool write_characters(tgi_encoder *encoder, const rules *rule, tgi_bytes *out) {
    const size_t count = encoder->characters.count;
    if (!TGI_RESERVE(&encoder->allocator, out, out->count + count * TGI_LONGEST_CHARACTER,
                     encoder->err))
        return false;
    uint8_t *end = (uint8_t *)out->items + out->count;
    for (size_t i = 0; i < count; i++) {
        const int32_t character = encoder->characters.items[i];
        if (rule->strip_accents && tgi_unicode8_category(character) == UTF8PROC_CATEGORY_MN)
            continue;
        end += utf8proc_encode_char(
            rule->lowercase ? tgi_unicode17_lowercase(character) : character, end);
        if (rule->lowercase && character == CAPITAL_I_WITH_DOT)
            end += utf8proc_encode_char(COMBINING_DOT, end);
    }
    out->count = (size_t)(end - (uint8_t *)out->items);
    return true;
}

static bool apply_in_full(tgi_encoder *encoder, const rules *rule, tg_text text, tgi_bytes *out) {
    if (!read_characters(encoder, rule, text) || (rule->decompose && !order_marks(encoder)))
        return false;
    if (rule->compose)
        encoder->characters.count = compose(encoder->characters.items, encoder->characters.count);
    return write_characters(encoder, rule, out);
}

/* ASCII goes by table. Nothing combines with what is before it, so it cuts the text safely. */
static bool apply_rules(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out) {
    const rules *rule = settings;
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    for (size_t at = 0; at < text.length;) {
        if (!TGI_RESERVE(&encoder->allocator, out, out->count + text.length - at, encoder->err))
            return false;
        char *end = out->items + out->count;
        for (; at < text.length && rule->ascii[bytes[at]] != DROPPED; at++)
            *end++ = (char)rule->ascii[bytes[at]];
        out->count = (size_t)(end - out->items);
        if (at == text.length)
            break;
        /* The last ASCII character may be the base of a mark. */
        const size_t base = rule->compose && at > 0;
        const size_t start = at - base;
        out->count -= base;
        while (at < text.length && rule->ascii[bytes[at]] == DROPPED)
            at++;
        if (!apply_in_full(encoder, rule, tgi_text_part(text, start, at), out))
            return false;
    }
    return true;
}

static bool add_rules(tgi_loader *loader, const rules *chosen) {
    rules *rule = tg_arena_alloc(loader->arena, sizeof *rule, loader->err);
    if (!rule)
        return false;
    *rule = *chosen;
    for (int32_t byte = 0; byte < (int32_t)TGI_COUNT(rule->ascii); byte++) {
        const int32_t cased = rule->lowercase ? utf8proc_tolower(byte) : byte;
        rule->ascii[byte] = (int16_t)(byte >= TGI_ASCII ? DROPPED
                                      : rule->clean     ? clean(cased)
                                                        : cased);
    }
    return tgi_add_normalizer(loader, (tgi_normalizer){apply_rules, rule});
}

bool tgi_load_normal_form(tgi_loader *loader, const tgi_json *json) {
    const char *form = tgi_string_field(json, "type", "", loader->err);
    return add_rules(loader, &(rules){.decompose = true,
                                      .compatibility = strchr(form, 'K') != NULL,
                                      .compose = strchr(form, 'C') != NULL});
}

bool tgi_load_lowercase(tgi_loader *loader, const tgi_json *json) {
    (void)json;
    return add_rules(loader, &(rules){.lowercase = true});
}

bool tgi_load_bert_normalizer(tgi_loader *loader, const tgi_json *json) {
    rules rule = {
        .clean = tgi_flag_field(json, "clean_text", true, loader->err),
        .space_ideographs = tgi_flag_field(json, "handle_chinese_chars", true, loader->err),
        .lowercase = tgi_flag_field(json, "lowercase", true, loader->err),
    };
    rule.strip_accents = tgi_flag_field(json, "strip_accents", rule.lowercase, loader->err);
    rule.decompose = rule.strip_accents;
    return add_rules(loader, &rule);
}
