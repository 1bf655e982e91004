/* Decoding. Each token passes through the steps alone, and the results are joined as UTF-8. */
#include "text/tokenizer.h"

#include <inttypes.h>
#include <string.h>

static const char replacement[] = "\xEF\xBF\xBD";
enum { REPLACEMENT_LENGTH = sizeof replacement - 1 };

struct tg_decoder {
    const tg_tokenizer *tokenizer;
    bool keep_special, started;
    size_t held; /* the bytes of an unfinished character, at the start of `raw` */
    int64_t stripped;
    char *raw, *text;
};

static size_t raw_size(const tg_tokenizer *tokenizer) {
    return TGI_LONGEST_CHARACTER + tokenizer->vocabulary.longest + tokenizer->decoder_count;
}

static size_t decoder_size(const tg_tokenizer *tokenizer) {
    return sizeof(tg_decoder) + raw_size(tokenizer) * (1 + REPLACEMENT_LENGTH) + 1;
}

/* `decoder` is `decoder_size` zeroed bytes, or NULL. */
static tg_decoder *set_up(tg_decoder *decoder, const tg_tokenizer *tokenizer,
                          const tg_decode_options *options) {
    if (!decoder)
        return NULL;
    decoder->tokenizer = tokenizer;
    decoder->keep_special = options && options->keep_special;
    decoder->raw = (char *)(decoder + 1);
    decoder->text = decoder->raw + raw_size(tokenizer);
    return decoder;
}

tg_decoder *tg_decoder_new(tg_arena *arena, const tg_tokenizer *tokenizer,
                           const tg_decode_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tokenizer, err))
        return NULL;
    return set_up(tg_arena_alloc(arena, decoder_size(tokenizer), err), tokenizer, options);
}

static tg_text strip_start(tg_decoder *decoder, tg_text text) {
    const tgi_joined_text *joined = &decoder->tokenizer->joined;
    while (decoder->stripped < joined->strip_count && text.length) {
        const bool strips = !strncmp(text.bytes, joined->stripped.bytes, joined->stripped.length);
        decoder->stripped = strips ? decoder->stripped + 1 : joined->strip_count;
        text = tgi_text_part(text, strips ? joined->stripped.length : 0, text.length);
    }
    return text;
}

/* Moves the first `length` raw bytes to the text. Until the end, an unfinished character stays. */
static tg_text take_characters(tg_decoder *decoder, size_t length, bool at_end) {
    const bool per_byte = decoder->tokenizer->joined.byte_fallback;
    tg_text rest = {decoder->raw, length};
    size_t count = 0;
    for (;;) {
        const tgi_utf8_fault fault = tgi_utf8_check(rest);
        memcpy(decoder->text + count, rest.bytes, fault.offset);
        count += fault.offset;
        rest = tgi_text_part(rest, fault.offset, rest.length);
        if (!rest.length || (fault.unfinished && !at_end))
            break;
        memcpy(decoder->text + count, replacement, REPLACEMENT_LENGTH);
        count += REPLACEMENT_LENGTH;
        rest = tgi_text_part(rest, per_byte ? 1 : fault.length, rest.length);
    }
    memmove(decoder->raw, rest.bytes, rest.length);
    decoder->held = rest.length;
    decoder->text[count] = '\0';
    return strip_start(decoder, (tg_text){decoder->text, count});
}

tg_text tg_decoder_push(tg_decoder *decoder, int32_t id, tg_error *err) {
    const tg_text none = {0};
    TGI_ENTER(err, none);
    if (!TGI_REQUIRE(decoder, err))
        return none;
    const tg_tokenizer *tokenizer = decoder->tokenizer;
    const tgi_token *token = tgi_token_at(&tokenizer->vocabulary, id);
    if (!token) {
        tg_fail(err, TG_ERROR_INDEX, "no token has the id %" PRId32 "; the tokenizer's size is %zu",
                id, tokenizer->vocabulary.tokens.count);
        return none;
    }
    if (token->special && !decoder->keep_special)
        return (tg_text){"", 0};
    char *bytes = decoder->raw + decoder->held;
    size_t length = token->decoded == token->spelling ? token->length : strlen(token->decoded);
    memcpy(bytes, token->decoded, length);
    for (size_t i = 0; i < tokenizer->decoder_count; i++) {
        const tgi_decode_step *step = &tokenizer->decoders[i];
        length = step->run(step->settings, bytes, length, !decoder->started);
    }
    decoder->started = true;
    return take_characters(decoder, decoder->held + length, false);
}

tg_text tg_decoder_finish(tg_decoder *decoder) {
    if (!decoder)
        return (tg_text){"", 0};
    const tg_text text = take_characters(decoder, decoder->held, true);
    decoder->stripped = 0;
    decoder->started = false;
    return text;
}

tg_text tg_decode(tg_arena *arena, const tg_tokenizer *tokenizer, tg_tokens tokens,
                  const tg_decode_options *options, tg_error *err) {
    const tg_text none = {0};
    TGI_ENTER(err, none);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tokenizer, err) ||
        (tokens.count && !TGI_REQUIRE(tokens.ids, err)))
        return none;
    const tg_allocator allocator = tg_arena_allocator(arena);
    tg_decoder *decoder =
        set_up(tgi_alloc(&allocator, 1, decoder_size(tokenizer), err), tokenizer, options);
    tgi_bytes joined = {0};
    for (size_t i = 0; i <= tokens.count && !err->code; i++) {
        const tg_text piece = i < tokens.count ? tg_decoder_push(decoder, tokens.ids[i], err)
                                               : tg_decoder_finish(decoder);
        tgi_append_text(&allocator, &joined, piece, err);
    }
    const tg_text text = tgi_keep_text(arena, (tg_text){joined.items, joined.count}, err);
    tgi_free(&allocator, joined.items);
    tgi_free(&allocator, decoder);
    return text;
}
