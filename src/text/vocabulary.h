/* Tokens by id and by spelling. */
#ifndef TGI_TEXT_VOCABULARY_H
#define TGI_TEXT_VOCABULARY_H

#include "base/table.h"
#include "text/settings.h"

/* The second, in bytes, bounds the work for each byte of text. */
enum { TGI_MOST_TOKENS = 1 << 21, TGI_LONGEST_TOKEN = 4096 };

typedef struct tgi_token {
    const char *spelling; /* NULL for an id that is not used */
    int32_t last;         /* in the first token of a spelling: the last that has it */
    uint16_t length;
    bool added_only; /* the model does not know it */
    bool special;
    const char *decoded; /* what the decoder is given: an added token may have been normalized */
} tgi_token;

typedef struct tgi_vocabulary {
    TGI_ARRAY(tgi_token) tokens;
    tgi_table ids;  /* the first of each spelling, since equal keys would make it slow */
    size_t used;    /* ids that have a token */
    size_t longest; /* no token has more bytes, spelled or decoded */
} tgi_vocabulary;

/* Loads the "vocab" of a model, an object from spellings to ids. */
bool tgi_load_vocabulary(tgi_loader *loader, const tgi_json *model);
/* `spelling` must end in a NUL and live as long as the tokenizer. */
bool tgi_add_token(tgi_loader *loader, tg_text spelling, int64_t id);
/* For a vocabulary that is a list: makes room for `count` tokens, and adds a copy of the next. */
bool tgi_reserve_tokens(tgi_loader *loader, size_t count);
bool tgi_append_token(tgi_loader *loader, tg_text spelling);
void tgi_vocabulary_free(tgi_vocabulary *vocabulary, const tg_allocator *allocator);

/*
 * These give -1 if there is no such token, and the last if a list has it twice. The second sees the
 * model's tokens only.
 */
int32_t tgi_find_token(const tgi_vocabulary *vocabulary, tg_text spelling);
int32_t tgi_find_model_token(const tgi_vocabulary *vocabulary, tg_text spelling);
/* While loading: the id of a token that the file refers to, or -1 and an error. */
int32_t tgi_require_token(tgi_loader *loader, tg_text spelling);

/* NULL if no token has that id. */
static inline const tgi_token *tgi_token_at(const tgi_vocabulary *vocabulary, int64_t id) {
    const bool in_range = id >= 0 && (uint64_t)id < vocabulary->tokens.count;
    return in_range && vocabulary->tokens.items[id].spelling ? &vocabulary->tokens.items[id] : NULL;
}

#endif
