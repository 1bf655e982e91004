#include "text/unicode.h"

#include "text/versions.h"

#include <string.h>

size_t tgi_skip_ascii(tg_text text, size_t at) {
    for (uint64_t block = 0; text.length - at >= sizeof block; at += sizeof block) {
        memcpy(&block, text.bytes + at, sizeof block);
        if (block & 0x8080808080808080U)
            break;
    }
    while (at < text.length && (uint8_t)text.bytes[at] < TGI_ASCII)
        at++;
    return at;
}

/* utf8proc cannot tell an unfinished character from a broken one, which a stream must. */
tgi_utf8_fault tgi_utf8_check(tg_text text) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    for (size_t at = 0; (at = tgi_skip_ascii(text, at)) < text.length;) {
        const uint8_t lead = bytes[at];
        if (lead < 0xC2 || lead > 0xF4)
            return (tgi_utf8_fault){at, 1, false};
        /* The second byte's range rules out overlong forms, surrogates and too large a value. */
        int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
        int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
        const size_t length = 2 + (lead >= 0xE0) + (lead >= 0xF0);
        for (size_t i = 1; i < length; i++, low = 0x80, high = 0xBF)
            if (at + i == text.length || bytes[at + i] < low || bytes[at + i] > high)
                return (tgi_utf8_fault){at, i, at + i == text.length};
        at += length;
    }
    return (tgi_utf8_fault){.offset = text.length};
}

static bool between(int32_t value, int32_t first, int32_t last) {
    return value >= first && value <= last;
}

bool tgi_is_space(int32_t character) {
    return between(character, '\t', '\r') || character == 0x85 ||
           between(utf8proc_category(character), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

size_t tgi_skip_spaces(tg_text text, size_t at) {
    for (size_t next = at; at < text.length && tgi_is_space(tgi_utf8_next(text.bytes, &next));)
        at = next;
    return at;
}

size_t tgi_skip_spaces_back(tg_text text, size_t at, size_t limit) {
    for (size_t next = at; at > limit && tgi_is_space(tgi_utf8_previous(text.bytes, &next));)
        at = next;
    return at;
}

bool tgi_is_punctuation(int32_t character) {
    return between(tgi_unicode8_category(character), UTF8PROC_CATEGORY_PC,
                   character < TGI_ASCII ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool tgi_is_word(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(tgi_unicode16_stand_in(character));
    const bool joiner = between(character, 0x200C, 0x200D);
    const bool enclosed_letter =
        between(character, 0x24B6, 0x24E9) || between(character, 0x1F130, 0x1F149) ||
        between(character, 0x1F150, 0x1F169) || between(character, 0x1F170, 0x1F189);
    return between(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}
