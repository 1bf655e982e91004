/* libtgraph-text: the tokenizers of tokenizer.json and GGUF files. Link with `tgraph-text`. */
#ifndef TGRAPH_TEXT_H
#define TGRAPH_TEXT_H

#include "tree.h"

TG_BEGIN_DECLS

/** Immutable, so threads may share it. It lives in the arena that it was loaded into. */
typedef struct tg_tokenizer tg_tokenizer;

/**
 * Loads a tokenizer.json, the one in a folder, or the tokenizer in a `.gguf` file. What it does not
 * implement is an error by name.
 */
TG_API tg_tokenizer *tg_tokenizer_load(tg_arena *arena, const char *path, tg_error *err);

/** The tokenizer in the tree that `tg_load` made of a GGUF file. It keeps no part of the tree. */
TG_API tg_tokenizer *tg_tokenizer_from_gguf(tg_arena *arena, const tg_tree *file, tg_error *err);

/** One more than the largest id. */
TG_API int32_t tg_tokenizer_size(const tg_tokenizer *tokenizer);
/** The id of a token as the file spells it, such as "<|im_end|>"; -1 if there is none. */
TG_API int32_t tg_token_id(const tg_tokenizer *tokenizer, const char *token);
/** A token as the file spells it; NULL if there is none. */
TG_API const char *tg_token_text(const tg_tokenizer *tokenizer, int32_t id);

/** A list of ids, which it does not own. */
typedef struct tg_tokens {
    const int32_t *ids;
    size_t count;
} tg_tokens;

typedef struct tg_encode_options {
    /** Leaves out the tokens that the model wants around a text, such as [CLS] and [SEP]. */
    bool bare;
    /** Reads special tokens in the text as such. By default they are plain text, for safety. */
    bool parse_special;
    /** The text follows other tokens, so it gets no space that only a first word would. */
    bool continues;
    void *reserved[4];
} tg_encode_options;

/** Encodes `length` bytes of UTF-8 into ids that live in `arena`. It never pads or truncates. */
TG_API tg_tokens tg_encode(tg_arena *arena, const tg_tokenizer *tokenizer, const char *text,
                           size_t length, const tg_encode_options *options, tg_error *err);

typedef struct tg_decode_options {
    bool keep_special; /**< spells out special tokens, which by default give no text */
    void *reserved[4];
} tg_decode_options;

/** Decodes ids into text that lives in `arena`. Bytes that are not UTF-8 become U+FFFD. */
TG_API tg_text tg_decode(tg_arena *arena, const tg_tokenizer *tokenizer, tg_tokens tokens,
                         const tg_decode_options *options, tg_error *err);

/** Decodes one token at a time, in constant memory. It lives in its arena. */
typedef struct tg_decoder tg_decoder;

/** The tokenizer must outlive it, and one thread at a time may use it. */
TG_API tg_decoder *tg_decoder_new(tg_arena *arena, const tg_tokenizer *tokenizer,
                                  const tg_decode_options *options, tg_error *err);
/**
 * The text that `id` completes, valid until the next call. Part of a character is held back. An id
 * that no token has is TG_ERROR_INDEX, and changes nothing.
 */
TG_API tg_text tg_decoder_push(tg_decoder *decoder, int32_t id, tg_error *err);
/** What was held back. The decoder then starts afresh. */
TG_API tg_text tg_decoder_finish(tg_decoder *decoder);

TG_END_DECLS
#endif
