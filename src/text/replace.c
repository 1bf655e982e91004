/* The normalizers that add or remove text: Prepend, Replace and Strip. */
#include "text/tokenizer.h"

typedef struct replacement {
    const tgi_regex *regex; /* NULL where the pattern is the one byte `byte` */
    char byte;
    tg_text content;
} replacement;

typedef struct replacer {
    tgi_encoder *encoder;
    tg_text text, content;
    size_t done;
    tgi_bytes *out;
} replacer;

static bool replace_match(void *context, tgi_span match) {
    replacer *r = context;
    const tg_text gap = tgi_text_part(r->text, r->done, match.start);
    r->done = match.end;
    /* The content takes the place in the input of the last character that it replaces. */
    if (!match.start && match.end &&
        (!r->content.length || (tgi_utf8_previous(r->text.bytes, &match.end), match.end)))
        r->encoder->start = NULL;
    return tgi_write_normalized(r->encoder, r->out, gap) &&
           tgi_write_normalized(r->encoder, r->out, r->content);
}

static bool replace(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out) {
    const replacement *rule = settings;
    replacer r = {encoder, text, rule->content, .out = out};
    if (rule->regex)
        tgi_each_match(encoder, rule->regex, text, &encoder->searched, replace_match, &r);
    for (size_t at = 0; !rule->regex && at < text.length; at++)
        if (text.bytes[at] == rule->byte && !replace_match(&r, (tgi_span){at, at + 1}))
            return false;
    return !encoder->err->code &&
           tgi_write_normalized(encoder, out, tgi_text_part(text, r.done, text.length));
}

bool tgi_load_replace(tgi_loader *loader, const tgi_json *json) {
    bool literal = false;
    const tg_text pattern = tgi_pattern_field(loader, json, &literal);
    replacement *rule = tg_arena_alloc(loader->arena, sizeof *rule, loader->err);
    if (!rule)
        return false;
    rule->content = tgi_text_field(loader, json, "content");
    rule->byte = pattern.bytes[0];
    if (!literal || pattern.length != 1)
        rule->regex = tgi_regex_new(loader, pattern.bytes, literal);
    return tgi_add_normalizer(loader, (tgi_normalizer){replace, rule});
}

static bool prepend(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out) {
    return tgi_write_normalized(encoder, out, tgi_text_of(settings)) &&
           tgi_write_normalized(encoder, out, text);
}

bool tgi_load_prepend(tgi_loader *loader, const tgi_json *json) {
    return tgi_add_normalizer(
        loader, (tgi_normalizer){prepend, tgi_text_field(loader, json, "prepend").bytes});
}

typedef struct sides {
    bool left, right;
} sides;

static bool strip(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out) {
    const sides *chosen = settings;
    const size_t start = chosen->left ? tgi_skip_spaces(text, 0) : 0;
    const size_t end = chosen->right ? tgi_skip_spaces_back(text, text.length, start) : text.length;
    if (start)
        encoder->start = NULL;
    return tgi_write_normalized(encoder, out, tgi_text_part(text, start, end));
}

bool tgi_load_strip(tgi_loader *loader, const tgi_json *json) {
    sides *chosen = tg_arena_alloc(loader->arena, sizeof *chosen, loader->err);
    if (chosen)
        *chosen =
            (sides){tgi_json_bool(tgi_field(json, "strip_left", TGI_JSON_BOOL, loader->err)),
                    tgi_json_bool(tgi_field(json, "strip_right", TGI_JSON_BOOL, loader->err))};
    return tgi_add_normalizer(loader, (tgi_normalizer){strip, chosen});
}
