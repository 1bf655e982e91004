/* What BPE and Unigram share. */
#ifndef TGI_TEXT_MODEL_H
#define TGI_TEXT_MODEL_H

#include "text/tokenizer.h"

/* SentencePiece's spelling of a space, U+2581. */
#define TGI_METASPACE "\xE2\x96\x81"

/* The tokens <0x00> to <0xFF>, which spell what no other token can. -1 for one that is missing. */
typedef struct tgi_byte_tokens {
    int32_t ids[256];
} tgi_byte_tokens;

/* Unless `enabled`, all are missing. */
void tgi_find_byte_tokens(tgi_byte_tokens *tokens, const tgi_vocabulary *vocabulary, bool enabled);
bool tgi_has_byte_tokens(const tgi_byte_tokens *tokens, tg_text text);

/*
 * Most words are tokens, and nearly every token's spelling encodes to that token. Which do is
 * learnt on first use, so that loading is quick. Every thread finds the same answer.
 */
typedef struct tgi_shortcuts {
    atomic_uchar *by_id;
} tgi_shortcuts;

tgi_shortcuts tgi_shortcuts_new(tgi_loader *loader);

/* Emits the tokens of a word, through `encode` unless the answer is known. */
bool tgi_encode_word(tgi_encoder *encoder, tgi_shortcuts shortcuts, const void *model, tg_text word,
                     bool (*encode)(tgi_encoder *encoder, const void *model, tg_text word));

/* `per_byte` bytes of the encoder's scratch for each byte of `word`, and for one more. */
void *tgi_word_scratch(tgi_encoder *encoder, tg_text word, size_t per_byte);

#endif
