/*
 * SentencePiece's table of replacements. In base64 it holds the size in bytes of a trie, that trie
 * as the 32-bit units of a Darts double array, and the replacements, each ended by a NUL.
 */
#include "text/tokenizer.h"

#include "text/versions.h"

#include <string.h>

/* As in the tokenizers package, a longer cluster is replaced character by character. */
enum { LONGEST_CLUSTER = 5, UNIT = 4 };

#define VALUE_FLAG 0x80000000U
#define LEAF_FLAG 0x100U

typedef struct charsmap {
    const uint8_t *units;
    size_t unit_count;
    tg_text replacements;
    bool kept[256]; /* the ASCII characters that stay, and start no cluster with other ASCII */
} charsmap;

static uint32_t read_unit(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* One outside the array matches no byte. */
static uint32_t unit_at(const charsmap *map, uint32_t index) {
    return index < map->unit_count ? read_unit(map->units + (size_t)UNIT * index) : UINT32_MAX;
}

static uint32_t offset_of(uint32_t unit) {
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the shortest start of `key` that has one, or NULL. */
static const char *look_up(const charsmap *map, tg_text key) {
    uint32_t node = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < key.length && key.bytes[i]; i++) {
        const uint8_t byte = (uint8_t)key.bytes[i];
        const uint32_t unit = unit_at(map, node ^= byte);
        if ((unit & (VALUE_FLAG | 0xFF)) != byte)
            break;
        node ^= offset_of(unit);
        if (unit & LEAF_FLAG)
            return map->replacements.bytes + (unit_at(map, node) & ~VALUE_FLAG);
    }
    return NULL;
}

static size_t cluster_end(tg_text text, size_t at) {
    int32_t state = 0, previous = tgi_unicode17_cluster_stand_in(tgi_utf8_next(text.bytes, &at));
    for (size_t next = at; at < text.length; at = next) {
        const int32_t character = tgi_unicode17_cluster_stand_in(tgi_utf8_next(text.bytes, &next));
        if (utf8proc_grapheme_break_stateful(previous, character, &state))
            break;
        previous = character;
    }
    return at;
}

static bool apply(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out) {
    const charsmap *map = settings;
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    size_t written = 0;
    for (size_t at = 0, cluster = 0; at < text.length;) {
        const char *replacement = NULL;
        if (at == cluster) {
            while (at + 1 < text.length && map->kept[bytes[at]] && bytes[at + 1] < TGI_ASCII)
                at++;
            cluster = cluster_end(text, at);
            if (cluster - at <= LONGEST_CLUSTER)
                replacement = look_up(map, tgi_text_part(text, at, cluster));
        }
        const size_t start = at;
        if (replacement) {
            at = cluster;
        } else {
            tgi_utf8_next(text.bytes, &at);
            replacement = look_up(map, tgi_text_part(text, start, at));
        }
        if (!replacement)
            continue;
        if (!tgi_write_normalized(encoder, out, tgi_text_part(text, written, start)) ||
            !tgi_write_normalized(encoder, out, tgi_text_of(replacement)))
            return false;
        written = at;
    }
    return tgi_write_normalized(encoder, out, tgi_text_part(text, written, text.length));
}

/* The bytes, and a NUL, in the arena. */
static tg_text decode_base64(tgi_loader *loader, tg_text text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *bytes = tg_arena_alloc(loader->arena, text.length - text.length / 4 + 1, loader->err);
    size_t count = 0;
    uint32_t bits = 0;
    for (size_t i = 0; bytes && i < text.length && text.bytes[i] != '='; i++) {
        const char *digit = memchr(digits, text.bytes[i], sizeof digits - 1);
        if (!digit) {
            tg_fail(loader->err, TG_ERROR_FORMAT, "\"precompiled_charsmap\" is not base64");
            break;
        }
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4)
            bytes[count++] = (char)(bits >> (6 - 2 * (i % 4)));
    }
    return (tg_text){bytes, count};
}

/* Every leaf must lead to the start of a character among the replacements. */
static bool is_sound(const charsmap *map) {
    for (uint32_t index = 0; index < map->unit_count; index++) {
        const uint32_t unit = unit_at(map, index);
        if ((unit & (VALUE_FLAG | LEAF_FLAG)) != LEAF_FLAG)
            continue;
        const uint32_t value = unit_at(map, index ^ offset_of(unit)) & ~VALUE_FLAG;
        if (value >= map->replacements.length || tgi_utf8_continues(map->replacements.bytes[value]))
            return false;
    }
    return tgi_utf8_check(map->replacements).offset == map->replacements.length;
}

bool tgi_load_precompiled(tgi_loader *loader, const tgi_json *json) {
    tg_error *err = loader->err;
    const tg_text blob = decode_base64(
        loader, tgi_text_of_json(tgi_field(json, "precompiled_charsmap", TGI_JSON_STRING, err)));
    charsmap *map = tg_arena_alloc(loader->arena, sizeof *map, err);
    if (!map)
        return false;
    const uint8_t *bytes = (const uint8_t *)blob.bytes;
    const size_t size = blob.length < UNIT ? 0 : read_unit(bytes);
    const bool whole = size && size % UNIT == 0 && size <= blob.length - UNIT;
    if (whole)
        *map = (charsmap){bytes + UNIT, size / UNIT, tgi_text_part(blob, UNIT + size, blob.length)};
    if (!whole || !is_sound(map))
        return tg_fail(err, TG_ERROR_FORMAT, "\"precompiled_charsmap\" is damaged");
    for (int byte = 0; byte < TGI_ASCII; byte++)
        map->kept[byte] = byte != '\r' && !look_up(map, (tg_text){&(char){(char)byte}, 1});
    return tgi_add_normalizer(loader, (tgi_normalizer){apply, map});
}
