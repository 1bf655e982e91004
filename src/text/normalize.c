/* The row of normalizers that a text passes through. */
#include "text/tokenizer.h"

/* Replacements could feed each other without end. No real text comes near this. */
enum { MOST_GROWTH = 64, SPARE_GROWTH = 4096, MOST_TOKEN_GROWTH = 16 };

bool tgi_write_normalized(tgi_encoder *encoder, tgi_bytes *out, tg_text text) {
    if (out->count + text.length > encoder->normalized_limit)
        return tg_fail(encoder->err, TG_ERROR_LIMIT,
                       "the tokenizer's normalizer makes the text more than %d times as long%s",
                       encoder->is_loading ? MOST_TOKEN_GROWTH : MOST_GROWTH,
                       encoder->is_loading ? ", or too long for a token" : "");
    return tgi_append_text(&encoder->allocator, out, text, encoder->err);
}

bool tgi_normalize(tgi_encoder *encoder, tg_text *text) {
    if (text->bytes != encoder->start)
        encoder->start = NULL;
    encoder->normalized_limit = text->length < SIZE_MAX / MOST_GROWTH / 2
                                    ? MOST_GROWTH * text->length + SPARE_GROWTH
                                    : SIZE_MAX / 2;
    if (encoder->is_loading)
        encoder->normalized_limit = (size_t)tgi_min(MOST_TOKEN_GROWTH * ((int64_t)text->length + 1),
                                                    2 * (int64_t)TGI_LONGEST_TOKEN);
    for (size_t i = 0; i < encoder->tokenizer->normalizer_count && text->length; i++) {
        const tgi_normalizer *normalizer = &encoder->tokenizer->normalizers[i];
        tgi_bytes *out = &encoder->normalized[i % 2];
        out->count = 0;
        if (!normalizer->run(encoder, normalizer->settings, *text, out))
            return false;
        *text = (tg_text){out->items, out->count};
    }
    if (encoder->start)
        encoder->start = text->bytes;
    return true;
}

bool tgi_add_normalizer(tgi_loader *loader, tgi_normalizer normalizer) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    if (loader->err->code || !tgi_room_for_step(tokenizer->normalizer_count, loader->err))
        return false;
    tokenizer->normalizers[tokenizer->normalizer_count++] = normalizer;
    return true;
}

bool tgi_load_normalizer(tgi_loader *loader, const tgi_json *json) {
    static const tgi_component normalizers[] = {
        {"BertNormalizer", "clean_text handle_chinese_chars strip_accents lowercase",
         tgi_load_bert_normalizer},
        {"Lowercase", "", tgi_load_lowercase},
        {"NFC", "", tgi_load_normal_form},
        {"NFD", "", tgi_load_normal_form},
        {"NFKC", "", tgi_load_normal_form},
        {"NFKD", "", tgi_load_normal_form},
        {"Precompiled", "precompiled_charsmap", tgi_load_precompiled},
        {"Prepend", "prepend", tgi_load_prepend},
        {"Replace", "pattern content", tgi_load_replace},
        {"Strip", "strip_left strip_right", tgi_load_strip},
    };
    return tgi_load_stage(loader, json, "normalizers", normalizers, TGI_COUNT(normalizers));
}
