/* BERT and RoBERTa encoders. */
#ifndef EXAMPLES_BERT_H
#define EXAMPLES_BERT_H

#include "common/engine.h"

typedef struct bert {
    tg_tree *weights;
    int layers, heads;
    int first_position; /* RoBERTa counts from 2 */
    int context;        /* the most tokens in a text */
    double epsilon;
} bert;

/* The model in a Hugging Face folder, quantized if `bits` asks for that. */
bert bert_load(tg_arena *arena, const char *folder, int bits, tg_error *err);

/* Hidden states [batch, tokens, width] for `ids`. `mask` is false where a row is only padding. */
tg_var bert_encode(const bert *model, tg_var ids, tg_var mask);

#endif
