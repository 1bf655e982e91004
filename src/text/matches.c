/* The matches of a pattern in a text, as the tokenizers package finds them. */
#include "text/tokenizer.h"

#include "text/versions.h"

/* The text for PCRE2: the same, or a copy with stand-ins for characters too new for it. */
static tg_text searchable(tgi_encoder *encoder, tgi_bytes *room, tg_text text) {
    char *copy = NULL;
    for (size_t at = 0; (at = tgi_skip_ascii(text, at)) < text.length;) {
        const size_t start = at;
        const int32_t character = tgi_utf8_next(text.bytes, &at);
        const int32_t stand_in = tgi_unicode16_stand_in(character);
        if (stand_in == character)
            continue;
        if (!copy) {
            if (!TGI_RESERVE(&encoder->allocator, room, text.length, encoder->err))
                break;
            copy = memcpy(room->items, text.bytes, text.length);
        }
        utf8proc_encode_char(stand_in, (uint8_t *)copy + start);
    }
    return (tg_text){copy ? copy : text.bytes, text.length};
}

bool tgi_each_match(tgi_encoder *encoder, const tgi_regex *regex, tg_text text, tgi_bytes *copy,
                    bool (*take)(void *context, tgi_span match), void *context) {
    if (!encoder->matcher)
        encoder->matcher = tgi_matcher_new(&encoder->allocator, encoder->is_loading, encoder->err);
    const tg_text subject = searchable(encoder, copy, text);
    tgi_span match;
    for (size_t from = 0, done = SIZE_MAX;
         from <= text.length && done != text.length && !encoder->err->code &&
         tgi_regex_find(regex, encoder->matcher, subject, from, &match, encoder->err);
         done = match.end) {
        from = match.end;
        if (match.start == match.end && from < text.length)
            tgi_utf8_next(text.bytes, &from);
        /* An empty match right after another does not count. */
        if (match.end != done && !take(context, match))
            return false;
    }
    return !encoder->err->code;
}
