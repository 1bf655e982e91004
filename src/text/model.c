#include "text/model.h"

#include <stdio.h>

enum { LONGEST_WORD = INT32_MAX };
enum { UNTRIED, REACHABLE, UNREACHABLE };

void tgi_find_byte_tokens(tgi_byte_tokens *tokens, const tgi_vocabulary *vocabulary, bool enabled) {
    for (unsigned byte = 0; byte < TGI_COUNT(tokens->ids); byte++) {
        char spelling[sizeof "<0x00>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        tokens->ids[byte] = enabled ? tgi_find_token(vocabulary, tgi_text_of(spelling)) : -1;
    }
}

bool tgi_has_byte_tokens(const tgi_byte_tokens *tokens, tg_text text) {
    for (size_t i = 0; i < text.length; i++)
        if (tokens->ids[(uint8_t)text.bytes[i]] < 0)
            return false;
    return true;
}

tgi_shortcuts tgi_shortcuts_new(tgi_loader *loader) {
    const size_t count = loader->tokenizer->vocabulary.tokens.count;
    return (tgi_shortcuts){
        tg_arena_alloc(loader->arena, count * sizeof(atomic_uchar), loader->err)};
}

bool tgi_encode_word(tgi_encoder *encoder, tgi_shortcuts shortcuts, const void *model, tg_text word,
                     bool (*encode)(tgi_encoder *encoder, const void *model, tg_text word)) {
    const int32_t whole = tgi_find_model_token(&encoder->tokenizer->vocabulary, word);
    const int reach = whole < 0
                          ? UNREACHABLE
                          : atomic_load_explicit(&shortcuts.by_id[whole], memory_order_relaxed);
    if (reach == REACHABLE)
        return tgi_emit(encoder, whole);
    const size_t first = encoder->ids.count;
    if (!encode(encoder, model, word))
        return false;
    if (reach == UNTRIED) {
        const bool reached = encoder->ids.count == first + 1 && encoder->ids.items[first] == whole;
        atomic_store_explicit(&shortcuts.by_id[whole], reached ? REACHABLE : UNREACHABLE,
                              memory_order_relaxed);
    }
    return true;
}

void *tgi_word_scratch(tgi_encoder *encoder, tg_text word, size_t per_byte) {
    if (word.length >= LONGEST_WORD || word.length >= SIZE_MAX / per_byte) {
        tg_fail(encoder->err, TG_ERROR_LIMIT, "a word of %zu bytes is too long to encode",
                word.length);
        return NULL;
    }
    tgi_bytes *scratch = &encoder->model_scratch;
    return TGI_RESERVE(&encoder->allocator, scratch, (word.length + 1) * per_byte, encoder->err)
               ? scratch->items
               : NULL;
}
