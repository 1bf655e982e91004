/*
 * A tokenizer is a pipeline. Text is cut at added tokens, normalized, cut at the added tokens that
 * are normalized too, and split into words, which the model turns into ids. Each stage has a table
 * of the types that it implements, so a new type is a row and its functions.
 */
#ifndef TGI_TEXT_TOKENIZER_H
#define TGI_TEXT_TOKENIZER_H

#include "text/regex.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

enum { TGI_MOST_STEPS = 16 };

typedef TGI_ARRAY(char) tgi_bytes;
typedef TGI_ARRAY(int32_t) tgi_ids;

/* All that one call to `tg_encode` writes to. */
typedef struct tgi_encoder {
    const tg_tokenizer *tokenizer;
    tg_allocator allocator;
    bool parse_special;
    tg_error *err;
    tgi_ids ids;
    tgi_bytes normalized[2];
    TGI_ARRAY(int32_t) characters;
    tgi_bytes rewritten[TGI_MOST_STEPS]; /* one for each pre-tokenizer step */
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

typedef struct tgi_added_set {
    TGI_ARRAY(struct tgi_added_node) nodes; /* of a trie, without its root */
    tgi_table edges;
    bool any_plain; /* some are not special */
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
    tgi_ids before, after; /* what the post-processor puts around a text */
};

bool tgi_load_normalizer(tgi_loader *loader, const tgi_json *json);
bool tgi_load_pre_tokenizer(tgi_loader *loader, const tgi_json *json);
bool tgi_load_added_tokens(tgi_loader *loader, const tgi_json *json);
bool tgi_load_post_processor(tgi_loader *loader, const tgi_json *json);
bool tgi_load_decoder(tgi_loader *loader, const tgi_json *json);

/* A model fills the vocabulary, and sets `steps[step_count]`. */
bool tgi_load_bpe(tgi_loader *loader, const tgi_json *json);
bool tgi_load_wordpiece(tgi_loader *loader, const tgi_json *json);

/* Replaces `*text` by its normal form, which is valid until the next call. */
bool tgi_normalize(tgi_encoder *encoder, tg_text *text);

/* Emits the tokens of `set` that are in `text`, and hands the text between them to `rest`. */
bool tgi_split_added(tgi_encoder *encoder, const tgi_added_set *set, tg_text text,
                     bool (*rest)(tgi_encoder *encoder, tg_text text));

void tgi_added_set_free(tgi_added_set *set, const tg_allocator *allocator);
void tgi_encoder_free(tgi_encoder *encoder);

/* One to one, so a table needs no keys: pairs with equal hashes are equal. */
static inline uint64_t tgi_hash_pair(uint32_t first, uint32_t second) {
    const uint64_t mixed = ((uint64_t)first << 32 | second) * 0x9E3779B97F4A7C15U;
    return mixed >> 40 | mixed << 24;
}

static inline bool tgi_emit(tgi_encoder *encoder, int32_t id) {
    return TGI_PUSH(&encoder->allocator, &encoder->ids, id, encoder->err);
}

static inline bool tgi_run_step(tgi_encoder *encoder, const tgi_step *step, tg_text text) {
    return !text.length || step->run(encoder, step, text);
}

#endif
