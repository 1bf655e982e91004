/* UTF-8, and the classes of characters that tokenizers tell apart. */
#ifndef TGI_TEXT_UNICODE_H
#define TGI_TEXT_UNICODE_H

#include <tgraph/text.h>

enum { TGI_ASCII = 0x80, TGI_LONGEST_CHARACTER = 4 };

static inline tg_text tgi_text_part(tg_text text, size_t start, size_t end) {
    return (tg_text){text.bytes + start, end - start};
}

static inline bool tgi_utf8_continues(char byte) {
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* Reads the character at `*at` of text that is known to be valid, and moves past it. */
static inline int32_t tgi_utf8_next(const char *text, size_t *at) {
    const uint8_t lead = (uint8_t)text[(*at)++];
    if (lead < TGI_ASCII)
        return lead;
    int more = 1 + (lead >= 0xE0) + (lead >= 0xF0);
    int32_t character = lead & (0x3F >> more);
    while (more--)
        character = character << 6 | (text[(*at)++] & 0x3F);
    return character;
}

/* Reads the character that ends at `*at`, and moves to its start. */
static inline int32_t tgi_utf8_previous(const char *text, size_t *at) {
    while (tgi_utf8_continues(text[--*at]))
        continue;
    size_t start = *at;
    return tgi_utf8_next(text, &start);
}

/* The offset of the first byte from `at` that is not ASCII, or the length. */
size_t tgi_skip_ascii(tg_text text, size_t at);

/* Where text stops being UTF-8. */
typedef struct tgi_utf8_fault {
    size_t offset;   /* the text's length if there is no fault */
    size_t length;   /* of the bytes that one U+FFFD stands for */
    bool unfinished; /* the text ends inside a character */
} tgi_utf8_fault;

tgi_utf8_fault tgi_utf8_check(tg_text text);

bool tgi_is_space(int32_t character);
/* The end of the spaces that start at `at`, and the start of those that end there. */
size_t tgi_skip_spaces(tg_text text, size_t at);
size_t tgi_skip_spaces_back(tg_text text, size_t at, size_t limit);
/* Unicode's punctuation, and all of ASCII's symbols. */
bool tgi_is_punctuation(int32_t character);
/* What `\w` means in Unicode's standard for regular expressions. */
bool tgi_is_word(int32_t character);

/*
 * Byte-level vocabularies spell each byte as a printable character: itself if it is one, and
 * otherwise the next free one from U+0100.
 */
enum { TGI_BYTE_LEVEL_END = 0x144 };

static inline int32_t tgi_spell_byte(uint8_t byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

/* The byte that `character` spells, or -1. */
static inline int tgi_spelled_byte(int32_t character) {
    const int32_t byte = character < 0x100   ? character
                         : character < 0x121 ? character - 0x100
                         : character < 0x143 ? character - 0x121 + 0x7F
                                             : 0xAD;
    return tgi_spell_byte((uint8_t)byte) == character ? byte : -1;
}

#endif
