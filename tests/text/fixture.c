#include "fixture.h"

#include "base/writer.h"

#include <string.h>

enum { LARGEST_JSON = 16 << 10 };

const char *write_json(const char *json) {
    char text[LARGEST_JSON];
    const size_t length = strlen(json);
    assert_true(length + 1 < sizeof text);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(json[i] == '`' ? '"' : json[i]);
    const char *path = scratch_path("tokenizer.json");
    write_file(path, text, length);
    return path;
}

static void write_bytes(tgi_writer *writer, const char *prefix, int first_id) {
    int spare = 0x100;
    for (int byte = 0; byte < 256; byte++) {
        const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        tgi_write(writer, "`%s\\u%04x`: %d, ", prefix, printable ? byte : spare++, first_id + byte);
    }
}

const char *write_bpe(const char *stages, const char *model_options) {
    char json[LARGEST_JSON];
    tgi_writer writer = tgi_writer_on(json, sizeof json);
    tgi_write(&writer, "{%s, `model`: {%s `vocab`: {", stages, model_options);
    write_bytes(&writer, "", 0);
    tgi_write(&writer,
              "`he`: 256, `ll`: 257, `hell`: 258, `hello`: 259, `Ġhello`: 260, `aa`: 261, "
              "`aaaa`: 262, `ĠĠ`: 263, `lone`: 264}, `merges`: [`#version: 0.2`, `h e`, `l l`, "
              "`he ll`, `hell o`, `Ġ hello`, `a a`, `aa aa`, `Ġ Ġ`]}}");
    return write_json(json);
}

const char *write_wordpiece(const char *stages) {
    char json[LARGEST_JSON];
    tgi_writer writer = tgi_writer_on(json, sizeof json);
    tgi_write(&writer,
              "{%s, `model`: {`max_input_chars_per_word`: 10, `vocab`: {`[UNK]`: 0, `[CLS]`: 1, "
              "`[SEP]`: 2, `un`: 3, `##aff`: 4, `##able`: 5, `##a`: 6, `cafe`: 7, `Café`: 8, "
              "`,`: 9, `你`: 10, `好`: 11, `a`: 12, `n't`: 13, `##é`: 14, `$`: 15}}}",
              stages);
    return write_json(json);
}

const char *write_letters(const char *stages) {
    char json[LARGEST_JSON];
    tgi_writer writer = tgi_writer_on(json, sizeof json);
    tgi_write(&writer,
              "{%s, `model`: {`max_input_chars_per_word`: 100, `continuing_subword_prefix`: `+`, "
              "`vocab`: {",
              stages);
    write_bytes(&writer, "", 0);
    write_bytes(&writer, "+", 256);
    tgi_write(&writer, "`[UNK]`: 512}}}");
    return write_json(json);
}

const tg_tokenizer *load(tg_arena *arena, const char *path) {
    tg_error err = {0};
    const tg_tokenizer *tokenizer = tg_tokenizer_load(arena, path, &err);
    assert_ok(&err);
    return tokenizer;
}

const char *spell(tg_arena *arena, const tg_tokenizer *tokenizer, const char *text,
                  const tg_encode_options *options) {
    tg_error err = {0};
    const tg_tokens tokens = tg_encode(arena, tokenizer, text, strlen(text), options, &err);
    tgi_writer writer = tgi_writer_on(tg_arena_alloc(arena, 1024, &err), 1024);
    assert_ok(&err);
    for (size_t i = 0; i < tokens.count; i++)
        tgi_write(&writer, "%s%s", i ? " " : "", tg_token_text(tokenizer, tokens.ids[i]));
    return writer.buffer;
}

const char *decode(void **state, const tg_tokenizer *tokenizer, tg_tokens tokens,
                   bool keep_special) {
    tg_error err = {0};
    const tg_text text = tg_decode(*state, tokenizer, tokens,
                                   &(tg_decode_options){.keep_special = keep_special}, &err);
    assert_ok(&err);
    assert_int_equal(text.length, strlen(text.bytes));
    return text.bytes;
}

void assert_refused(void **state, const char *path, tg_code code, const char *message) {
    tg_error err = {0};
    assert_null(tg_tokenizer_load(*state, path, &err));
    assert_non_null(strstr(err.message, path));
    assert_error(&err, code, message);
}
