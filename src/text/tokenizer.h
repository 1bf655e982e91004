/*
 * A tokenizer is a pipeline. Text is cut at added tokens, normalized, cut at the added tokens that
 * are normalized too, and split into words, which the model turns into ids. Each stage has a table
 * of the types that it implements, so a new type is a row and its functions.
 */
#ifndef TGI_TEXT_TOKENIZER_H
#define TGI_TEXT_TOKENIZER_H

#include "text/pairs.h"
#include "text/regex.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

#include <string.h>

enum { TGI_MOST_STEPS = 16 };

typedef TGI_ARRAY(char) tgi_bytes;
typedef TGI_ARRAY(int32_t) tgi_ids;

/* All that one call to `tg_encode` writes to. */
typedef struct tgi_encoder {
    const tg_tokenizer *tokenizer;
    tg_allocator allocator;
    bool parse_special;
    bool is_loading; /* it normalizes one of many added tokens, so its limits are tight */
    tg_error *err;
    tgi_ids ids;
    const char *start; /* where the input's first byte now lies; NULL once it is gone or past */
    size_t normalized_limit;
    tgi_bytes normalized[2];
    TGI_ARRAY(int32_t) characters;
    tgi_bytes rewritten[TGI_MOST_STEPS]; /* one for each pre-tokenizer step */
    tgi_bytes searched;                  /* Replace's scratch */
    tgi_bytes model_scratch;
    tgi_matcher *matcher;
} tgi_encoder;

/* Appends the normal form of `text` to `out`. */
typedef struct tgi_normalizer {
    bool (*run)(tgi_encoder *encoder, const void *settings, tg_text text, tgi_bytes *out);
    const void *settings;
} tgi_normalizer;

/*
 * A step on the way from text to ids. A pre-tokenizer hands each piece that it makes to `step + 1`,
 * and the last step is the model. The text is never empty.
 */
typedef struct tgi_step {
    bool (*run)(tgi_encoder *encoder, const struct tgi_step *step, tg_text text);
    const void *settings;
} tgi_step;

/* Rewrites one token in place and returns its new length, which is at most one more. */
typedef struct tgi_decode_step {
    size_t (*run)(const void *settings, char *token, size_t length, bool first);
    const void *settings;
} tgi_decode_step;

/* How a decoder treats the text once the tokens are joined. */
typedef struct tgi_joined_text {
    bool byte_fallback; /* each byte of a broken character is a U+FFFD of its own */
    bool fused;
    tg_text stripped; /* a character, of which up to `strip_count` are taken from the start */
    int64_t strip_count;
} tgi_joined_text;

/* A token that is found in the text before the model sees it. */
typedef struct tgi_added_token {
    int32_t id;
    bool special, normalized, single_word, lstrip, rstrip;
} tgi_added_token;

typedef struct tgi_added_set {
    TGI_ARRAY(tgi_added_token) tokens;
    tgi_pair_table trie; /* by byte; its ids index `tokens` */
    bool any_plain;      /* some are not special */
    bool starts[256];
} tgi_added_set;

struct tg_tokenizer {
    tg_allocator allocator;
    tgi_vocabulary vocabulary;
    tgi_added_set added_raw, added_normalized;
    tgi_normalizer normalizers[TGI_MOST_STEPS];
    tgi_step steps[TGI_MOST_STEPS + 1];
    tgi_decode_step decoders[TGI_MOST_STEPS];
    size_t normalizer_count, step_count, decoder_count;
    tgi_joined_text joined;
    tgi_ids before, after; /* what the post-processor puts around a text */
};

/* Readies `loader` to fill a new, empty tokenizer. */
bool tgi_start_loading(tgi_loader *loader, tg_arena *arena, tg_error *err);

bool tgi_load_normalizer(tgi_loader *loader, const tgi_json *json);
bool tgi_load_pre_tokenizer(tgi_loader *loader, const tgi_json *json);
bool tgi_load_added_tokens(tgi_loader *loader, const tgi_json *json);
bool tgi_load_post_processor(tgi_loader *loader, const tgi_json *json);
bool tgi_load_decoder(tgi_loader *loader, const tgi_json *json);

/* A model fills the vocabulary, and sets `steps[step_count]`. */
bool tgi_load_bpe(tgi_loader *loader, const tgi_json *json);
bool tgi_load_unigram(tgi_loader *loader, const tgi_json *json);
bool tgi_load_wordpiece(tgi_loader *loader, const tgi_json *json);

/* The types of normalizer. */
bool tgi_load_bert_normalizer(tgi_loader *loader, const tgi_json *json);
bool tgi_load_lowercase(tgi_loader *loader, const tgi_json *json);
bool tgi_load_normal_form(tgi_loader *loader, const tgi_json *json);
bool tgi_load_precompiled(tgi_loader *loader, const tgi_json *json);
bool tgi_load_prepend(tgi_loader *loader, const tgi_json *json);
bool tgi_load_replace(tgi_loader *loader, const tgi_json *json);
bool tgi_load_strip(tgi_loader *loader, const tgi_json *json);
bool tgi_add_normalizer(tgi_loader *loader, tgi_normalizer normalizer);
/* Appends to a normalizer's output. It fails if the text has grown beyond reason. */
bool tgi_write_normalized(tgi_encoder *encoder, tgi_bytes *out, tg_text text);

/* The settings that the Metaspace pre-tokenizer and decoder share. */
#define TGI_METASPACE_FIELDS "replacement prepend_scheme split add_prefix_space str_rep"
typedef struct tgi_metaspace {
    tg_text replacement; /* one character */
    enum { TGI_PREPEND_ALWAYS, TGI_PREPEND_FIRST, TGI_PREPEND_NEVER } prepend;
    bool split;
} tgi_metaspace;
const tgi_metaspace *tgi_read_metaspace(tgi_loader *loader, const tgi_json *json);

#define TGI_GPT2_PATTERN                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
/* Adds the pre-tokenizer that makes a word of each match, and of each gap between them. */
bool tgi_add_regex_split(tgi_loader *loader, const char *pattern);

/* Hands `take` each match of `regex` in turn. `copy` is scratch. */
bool tgi_each_match(tgi_encoder *encoder, const tgi_regex *regex, tg_text text, tgi_bytes *copy,
                    bool (*take)(void *context, tgi_span match), void *context);

/* Makes a token of the vocabulary an added one. */
bool tgi_mark_added(tgi_loader *loader, tgi_added_token token);

/* Replaces `*text` by its normal form, which is valid until the next call. */
bool tgi_normalize(tgi_encoder *encoder, tg_text *text);

/* Emits the tokens of `set` that are in `text`, and hands the text between them to `rest`. */
bool tgi_split_added(tgi_encoder *encoder, const tgi_added_set *set, tg_text text,
                     bool (*rest)(tgi_encoder *encoder, tg_text text));

void tgi_added_set_free(tgi_added_set *set, const tg_allocator *allocator);
void tgi_encoder_free(tgi_encoder *encoder);

static inline bool tgi_append_text(const tg_allocator *allocator, tgi_bytes *out, tg_text text,
                                   tg_error *err) {
    if (!text.length)
        return true;
    if (!TGI_RESERVE(allocator, out, out->count + text.length, err))
        return false;
    memcpy(out->items + out->count, text.bytes, text.length);
    out->count += text.length;
    return true;
}

static inline bool tgi_emit(tgi_encoder *encoder, int32_t id) {
    return TGI_PUSH(&encoder->allocator, &encoder->ids, id, encoder->err);
}

static inline bool tgi_run_step(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    return !text.length || step->run(encoder, step, text);
}

#endif
