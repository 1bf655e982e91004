/* The chat formats of instruct models: ChatML and Llama 3's. */
#ifndef EXAMPLES_CHAT_H
#define EXAMPLES_CHAT_H

#include "common/vocabulary.h"

typedef struct chat_format chat_format;

/*
 * The format that the chat template in `files` spells, or NULL if there is no template. The
 * template is recognised, not run, and one that is not recognised is an error.
 */
const chat_format *chat_format_load(tg_arena *arena, const model_files *files,
                                    const tg_tokenizer *tokenizer, tg_error *err);

/* A conversation in which the user has said `message` and the assistant is about to answer. */
tg_tokens chat_encode(tg_arena *arena, const chat_format *format, const char *message,
                      tg_error *err);

/* The token that ends the assistant's turn. */
int32_t chat_end_of_turn(const chat_format *format);

#endif
