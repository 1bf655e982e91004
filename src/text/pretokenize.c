/* Pre-tokenizers, which split text into the words that the model sees. */
#include "text/tokenizer.h"

#include "text/versions.h"

#include <string.h>

/* A split sees text as a row of matches and the gaps between them. */
typedef struct behavior {
    const char *name;
    bool joins[2][2]; /* by whether the part before, and then this part, is a match */
    bool removes;
} behavior;

enum { ISOLATED, REMOVED, CONTIGUOUS };
static const behavior behaviors[] = {
    [ISOLATED] = {"Isolated"},
    [REMOVED] = {"Removed", .removes = true},
    [CONTIGUOUS] = {"Contiguous", {{true, false}, {false, true}}},
    {"MergedWithPrevious", {{false, true}, {false, false}}},
    {"MergedWithNext", {{false, false}, {true, false}}},
};

/* What matches is a regular expression, or else any one character of a class. */
typedef struct split {
    const behavior *behavior;
    bool invert;
    const tgi_regex *regex;
    bool (*in_class)(int32_t character);
    bool outside_class[256]; /* the bytes that are ASCII and not in the class */
} split;

typedef struct splitter {
    tgi_encoder *encoder;
    const tgi_step *step;
    tg_text text;
    tgi_span word; /* not yet handed on, since the next part may join it */
    bool after_match;
} splitter;

static inline bool hand_on_word(splitter *s) {
    const split *rule = s->step->settings;
    const tg_text word = tgi_text_part(s->text, s->word.start, s->word.end);
    s->word.start = s->word.end;
    return (s->after_match && rule->behavior->removes) ||
           tgi_run_step(s->encoder, s->step + 1, word);
}

static inline bool take_part(splitter *s, size_t end, bool is_match) {
    const split *rule = s->step->settings;
    is_match ^= rule->invert;
    if (!rule->behavior->joins[s->after_match][is_match] && !hand_on_word(s))
        return false;
    s->word.end = end;
    s->after_match = is_match;
    return true;
}

static inline bool take_gap(splitter *s, size_t end) {
    return end == s->word.end || take_part(s, end, false);
}

static bool split_by_class(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const split *rule = step->settings;
    splitter s = {encoder, step, text};
    for (size_t at = 0; at < text.length;) {
        if (rule->outside_class[(uint8_t)text.bytes[at]]) {
            at++;
            continue;
        }
        const size_t start = at;
        const int32_t character = tgi_utf8_next(text.bytes, &at);
        if ((character < TGI_ASCII || rule->in_class(character)) &&
            !(take_gap(&s, start) && take_part(&s, at, true)))
            return false;
    }
    return take_gap(&s, text.length) && hand_on_word(&s);
}

/* `size` bytes that are the step's own, so later steps may read them. */
static char *room_to_rewrite(tgi_encoder *encoder, const tgi_step *step, size_t size) {
    tgi_bytes *room = &encoder->rewritten[step - encoder->tokenizer->steps];
    return TGI_RESERVE(&encoder->allocator, room, size, encoder->err) ? room->items : NULL;
}

static bool take_match(void *context, tgi_span match) {
    splitter *s = context;
    return !match.end || (take_gap(s, match.start) && take_part(s, match.end, true));
}

static bool split_by_regex(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const split *rule = step->settings;
    splitter s = {encoder, step, text};
    tgi_bytes *copy = &encoder->rewritten[step - encoder->tokenizer->steps];
    return tgi_each_match(encoder, rule->regex, text, copy, take_match, &s) &&
           take_gap(&s, text.length) && hand_on_word(&s);
}

static bool add_prefix_space(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    if (text.bytes[0] == ' ')
        return tgi_run_step(encoder, step + 1, text);
    char *spaced = room_to_rewrite(encoder, step, text.length + 1);
    if (!spaced)
        return false;
    spaced[0] = ' ';
    memcpy(spaced + 1, text.bytes, text.length);
    return tgi_run_step(encoder, step + 1, (tg_text){spaced, text.length + 1});
}

/* The UTF-8 of the character that spells a byte. */
typedef struct byte_spelling {
    uint8_t bytes[2];
    uint16_t length;
} byte_spelling;

static bool spell_bytes(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const byte_spelling *spellings = step->settings;
    char *spelled = room_to_rewrite(encoder, step, 2 * text.length);
    if (!spelled)
        return false;
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        const byte_spelling spelling = spellings[(uint8_t)text.bytes[i]];
        memcpy(spelled + length, spelling.bytes, sizeof spelling.bytes);
        length += spelling.length;
    }
    return tgi_run_step(encoder, step + 1, (tg_text){spelled, length});
}

/* The length of the space or the replacement that is at `at`; 0 if neither is. */
static inline size_t space_at(const tgi_metaspace *rule, tg_text text, size_t at) {
    const tg_text mark = rule->replacement;
    if (text.bytes[at] != mark.bytes[0])
        return text.bytes[at] == ' ';
    /* Equal first bytes mean equal lengths. */
    return memcmp(text.bytes + at, mark.bytes, mark.length) ? 0 : mark.length;
}

static bool mark_spaces(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const tgi_metaspace *rule = step->settings;
    const tg_text mark = rule->replacement;
    char *word = room_to_rewrite(encoder, step, (text.length + 1) * mark.length);
    if (!word)
        return false;
    const bool prepends = rule->prepend == TGI_PREPEND_ALWAYS ||
                          (rule->prepend == TGI_PREPEND_FIRST && text.bytes == encoder->start);
    size_t length = prepends && !space_at(rule, text, 0) ? mark.length : 0;
    memcpy(word, mark.bytes, length);
    for (size_t at = 0; at < text.length;) {
        const size_t space = space_at(rule, text, at);
        if (!space) {
            word[length++] = text.bytes[at++];
            continue;
        }
        if (rule->split && !tgi_run_step(encoder, step + 1, (tg_text){word, length}))
            return false;
        length = rule->split ? 0 : length;
        memcpy(word + length, mark.bytes, mark.length);
        length += mark.length;
        at += space;
    }
    return tgi_run_step(encoder, step + 1, (tg_text){word, length});
}

static bool add_step(tgi_loader *loader, tgi_step step) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    if (loader->err->code || !tgi_room_for_step(tokenizer->step_count, loader->err))
        return false;
    tokenizer->steps[tokenizer->step_count++] = step;
    return true;
}

static bool add_split(tgi_loader *loader, const split *chosen) {
    split *rule = tg_arena_alloc(loader->arena, sizeof *rule, loader->err);
    if (!rule)
        return false;
    *rule = *chosen;
    for (int32_t character = 0; rule->in_class && character < TGI_ASCII; character++)
        rule->outside_class[character] = !rule->in_class(character);
    return add_step(loader, (tgi_step){rule->regex ? split_by_regex : split_by_class, rule});
}

static bool add_class_split(tgi_loader *loader, bool (*in_class)(int32_t), const behavior *chosen) {
    return add_split(loader, &(split){chosen, .in_class = in_class});
}

bool tgi_add_regex_split(tgi_loader *loader, const char *pattern) {
    return add_split(
        loader, &(split){&behaviors[ISOLATED], .regex = tgi_regex_new(loader, pattern, false)});
}

static const behavior *read_behavior(const tgi_json *json, tg_error *err) {
    const char *name = tgi_string_field(json, "behavior", behaviors[ISOLATED].name, err);
    for (size_t i = 0; i < TGI_COUNT(behaviors); i++)
        if (!strcmp(name, behaviors[i].name))
            return &behaviors[i];
    tg_fail(err, TG_ERROR_UNSUPPORTED, "the behavior \"%s\" is not implemented", name);
    return NULL;
}

static bool load_split(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    bool literal = false;
    const char *text = tgi_pattern_field(loader, json, &literal).bytes;
    split rule = {read_behavior(json, err), tgi_flag_field(json, "invert", false, err)};
    rule.regex = tgi_regex_new(loader, text, literal);
    return add_split(loader, &rule);
}

/* Each can multiply the text's length, and loses track of where the input started. */
static bool refuse_second_rewrite(tgi_loader *loader) {
    const tg_tokenizer *tokenizer = loader->tokenizer;
    for (size_t i = 0; i < tokenizer->step_count; i++)
        if (tokenizer->steps[i].run == spell_bytes || tokenizer->steps[i].run == mark_spaces)
            return tg_fail(loader->err, TG_ERROR_UNSUPPORTED,
                           "a second one of ByteLevel and Metaspace is not implemented");
    return true;
}

const tgi_metaspace *tgi_read_metaspace(tgi_loader *loader, const tgi_json *json) {
    static const char *const schemes[] = {[TGI_PREPEND_ALWAYS] = "always",
                                          [TGI_PREPEND_FIRST] = "first",
                                          [TGI_PREPEND_NEVER] = "never"};
    tg_error *err = loader->err;
    tgi_metaspace *rule = tg_arena_alloc(loader->arena, sizeof *rule, err);
    if (!rule)
        return NULL;
    rule->replacement = tgi_character_field(loader, json, "replacement");
    rule->split = tgi_flag_field(json, "split", true, err);
    /* Older files have the flag alone. */
    const bool prefix = tgi_flag_field(json, "add_prefix_space", true, err);
    const char *scheme = tgi_string_field(json, "prepend_scheme", prefix ? "always" : "never", err);
    while (rule->prepend < TGI_PREPEND_NEVER && strcmp(scheme, schemes[rule->prepend]) != 0)
        rule->prepend++;
    if (strcmp(scheme, schemes[rule->prepend]) != 0)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "the prepend_scheme \"%s\" is not implemented", scheme);
    if (!prefix && rule->prepend != TGI_PREPEND_NEVER)
        tg_fail(err, TG_ERROR_FORMAT, "\"add_prefix_space\" and \"prepend_scheme\" disagree");
    return err->code ? NULL : rule;
}

static bool load_metaspace(tgi_loader *loader, const tgi_json *json) {
    return refuse_second_rewrite(loader) &&
           add_step(loader, (tgi_step){mark_spaces, tgi_read_metaspace(loader, json)});
}

static bool load_byte_level(tgi_loader *loader, const tgi_json *json) {
    if (!refuse_second_rewrite(loader))
        return false;
    if (tgi_flag_field(json, "add_prefix_space", true, loader->err))
        add_step(loader, (tgi_step){add_prefix_space});
    if (tgi_flag_field(json, "use_regex", true, loader->err))
        tgi_add_regex_split(loader, TGI_GPT2_PATTERN);
    byte_spelling *spellings = tg_arena_alloc(loader->arena, 256 * sizeof *spellings, loader->err);
    for (int byte = 0; spellings && byte < 256; byte++)
        spellings[byte].length =
            (uint16_t)utf8proc_encode_char(tgi_spell_byte((uint8_t)byte), spellings[byte].bytes);
    return add_step(loader, (tgi_step){spell_bytes, spellings});
}

static bool load_digits(tgi_loader *loader, const tgi_json *json) {
    const bool individual = tgi_flag_field(json, "individual_digits", false, loader->err);
    return add_class_split(loader, tgi_unicode17_is_number,
                           &behaviors[individual ? ISOLATED : CONTIGUOUS]);
}

static bool load_whitespace_split(tgi_loader *loader, const tgi_json *json) {
    (void)json;
    return add_class_split(loader, tgi_is_space, &behaviors[REMOVED]);
}

static bool load_punctuation(tgi_loader *loader, const tgi_json *json) {
    return add_class_split(loader, tgi_is_punctuation, read_behavior(json, loader->err));
}

static bool load_bert(tgi_loader *loader, const tgi_json *json) {
    return load_whitespace_split(loader, json) && load_punctuation(loader, json);
}

bool tgi_load_pre_tokenizer(tgi_loader *loader, const tgi_json *json) {
    static const tgi_component pre_tokenizers[] = {
        {"BertPreTokenizer", "", load_bert},
        {"ByteLevel", "add_prefix_space use_regex trim_offsets", load_byte_level},
        {"Digits", "individual_digits", load_digits},
        {"Metaspace", TGI_METASPACE_FIELDS, load_metaspace},
        {"Punctuation", "behavior", load_punctuation},
        {"Split", "pattern behavior invert", load_split},
        {"WhitespaceSplit", "", load_whitespace_split},
    };
    return tgi_load_stage(loader, json, "pretokenizers", pre_tokenizers, TGI_COUNT(pre_tokenizers));
}
