/* WordPiece: a word is cut into the longest tokens that fit, from the left. */
#include "text/tokenizer.h"

#include <string.h>

typedef struct wordpiece {
    tg_text prefix; /* marks a token that continues a word */
    int32_t unknown;
    size_t longest_word; /* in characters */
} wordpiece;

static size_t count_characters(tg_text text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !tgi_utf8_continues(text.bytes[i]);
    return count;
}

/* Shortens `text` to the longest token that it starts with and that is longer than `shortest`. */
static int32_t longest_token(const tgi_vocabulary *vocabulary, tg_text *text, size_t shortest) {
    if (text->length > vocabulary->longest) {
        text->length = vocabulary->longest + 1;
        tgi_utf8_previous(text->bytes, &text->length);
    }
    for (; text->length > shortest; tgi_utf8_previous(text->bytes, &text->length)) {
        const int32_t id = tgi_find_model_token(vocabulary, *text);
        if (id >= 0)
            return id;
    }
    return -1;
}

static bool encode_word(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    const wordpiece *model = step->settings;
    const tgi_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    if (text.length > model->longest_word && count_characters(text) > model->longest_word)
        return tgi_emit(encoder, model->unknown);
    tg_text token = text;
    int32_t id = longest_token(vocabulary, &token, 0);
    if (token.length == text.length)
        return tgi_emit(encoder, id);

    /* In a copy of the word, the prefix can overwrite what has been consumed. */
    const tg_text prefix = model->prefix;
    if (!TGI_RESERVE(&encoder->allocator, &encoder->model_scratch, prefix.length + text.length,
                     encoder->err))
        return false;
    char *copy = encoder->model_scratch.items;
    memcpy(copy + prefix.length, text.bytes, text.length);
    const size_t first = encoder->ids.count;
    for (size_t done = token.length; id >= 0; done += token.length - prefix.length) {
        if (!tgi_emit(encoder, id))
            return false;
        if (done == text.length)
            return true;
        memcpy(copy + done, prefix.bytes, prefix.length);
        token = (tg_text){copy + done, prefix.length + text.length - done};
        id = longest_token(vocabulary, &token, prefix.length);
    }
    encoder->ids.count = first;
    return tgi_emit(encoder, model->unknown);
}

bool tgi_load_wordpiece(tgi_loader *loader, const tgi_json *json) {
    tg_tokenizer *tokenizer = loader->tokenizer;
    tg_error *err = loader->err;
    wordpiece *model = tg_arena_alloc(loader->arena, sizeof *model, err);
    if (!model || !tgi_load_vocabulary(loader, json))
        return false;
    const int64_t longest_word =
        tgi_json_integer(tgi_field(json, "max_input_chars_per_word", TGI_JSON_INTEGER, err));
    if (longest_word < 0)
        return tg_fail(err, TG_ERROR_FORMAT, "\"max_input_chars_per_word\" is negative");
    model->longest_word = (size_t)longest_word;
    const char *prefix = tgi_string_field(json, "continuing_subword_prefix", "##", err);
    model->prefix = tgi_keep_text(loader->arena, tgi_text_of(prefix), err);
    model->unknown =
        tgi_require_token(loader, tgi_text_of(tgi_string_field(json, "unk_token", "[UNK]", err)));
    tokenizer->steps[tokenizer->step_count] = (tgi_step){encode_word, model};
    return !err->code;
}
