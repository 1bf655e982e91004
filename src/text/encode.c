#include "text/tokenizer.h"

#include <string.h>

void tgi_encoder_free(tgi_encoder *encoder) {
    const tg_allocator *allocator = &encoder->allocator;
    tgi_free(allocator, encoder->ids.items);
    for (size_t i = 0; i < TGI_COUNT(encoder->normalized); i++)
        tgi_free(allocator, encoder->normalized[i].items);
    tgi_free(allocator, encoder->characters.items);
    for (size_t i = 0; i < encoder->tokenizer->step_count; i++)
        tgi_free(allocator, encoder->rewritten[i].items);
    tgi_free(allocator, encoder->model_scratch.items);
    tgi_free(allocator, encoder->searched.items);
    tgi_matcher_free(encoder->matcher);
}

static bool encode_words(tgi_encoder *encoder, tg_text text) {
    return tgi_run_step(encoder, encoder->tokenizer->steps, text);
}

static bool normalize_and_encode(tgi_encoder *encoder, tg_text text) {
    return tgi_normalize(encoder, &text) &&
           tgi_split_added(encoder, &encoder->tokenizer->added_normalized, text, encode_words);
}

static bool emit_all(tgi_encoder *encoder, const tgi_ids *ids) {
    for (size_t i = 0; i < ids->count; i++)
        if (!tgi_emit(encoder, ids->items[i]))
            return false;
    return true;
}

tg_tokens tg_encode(tg_arena *arena, const tg_tokenizer *tokenizer, const char *text, size_t length,
                    const tg_encode_options *options, tg_error *err) {
    const tg_tokens none = {0};
    TGI_ENTER(err, none);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tokenizer, err) || !TGI_REQUIRE(text, err))
        return none;
    const tg_text input = {text, length};
    const size_t valid = tgi_utf8_check(input).offset;
    if (valid < length) {
        tg_fail(err, TG_ERROR_ARGUMENT, "tg_encode: the text is not valid UTF-8 at byte %zu",
                valid);
        return none;
    }
    const bool bare = options && options->bare;
    tgi_encoder encoder = {.tokenizer = tokenizer,
                           .allocator = tg_arena_allocator(arena),
                           .parse_special = options && options->parse_special,
                           .start = options && options->continues ? NULL : text,
                           .err = err};
    const bool encoded =
        TGI_RESERVE(&encoder.allocator, &encoder.ids, length / 3 + 16, err) &&
        (bare || emit_all(&encoder, &tokenizer->before)) &&
        tgi_split_added(&encoder, &tokenizer->added_raw, input, normalize_and_encode) &&
        (bare || emit_all(&encoder, &tokenizer->after));
    const size_t size = encoder.ids.count * sizeof(int32_t);
    int32_t *ids = encoded ? tg_arena_alloc(arena, size, err) : NULL;
    const tg_tokens tokens =
        ids ? (tg_tokens){memcpy(ids, encoder.ids.items, size), encoder.ids.count} : none;
    tgi_encoder_free(&encoder);
    return tokens;
}
