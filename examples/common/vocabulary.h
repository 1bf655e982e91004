/* What a language model's files say about its tokens. */
#ifndef EXAMPLES_VOCABULARY_H
#define EXAMPLES_VOCABULARY_H

#include "common/model_files.h"

#include <tgraph/text.h>

const tg_tokenizer *tokenizer_load(tg_arena *arena, const model_files *files, tg_error *err);

/* The token that the tokenizer puts before a text, or -1. */
int32_t start_token(tg_arena *arena, const tg_tokenizer *tokenizer, tg_error *err);

/* A setting that is one id or a list of them. What is no id gives -1. */
tg_tokens config_tokens(tg_arena *arena, config settings, const char *key, tg_error *err);

/* The tokens with which the model says that it is done. Some may be -1. */
tg_tokens end_tokens(tg_arena *arena, const model_files *files, const tg_tokenizer *tokenizer,
                     tg_error *err);

/* NULL if there is none. */
const char *chat_template(tg_arena *arena, const model_files *files, tg_error *err);

#endif
