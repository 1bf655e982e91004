/* Language models that predict the next token: what the architectures have in common. */
#ifndef EXAMPLES_LANGUAGE_MODEL_H
#define EXAMPLES_LANGUAGE_MODEL_H

#include "common/engine.h"
#include "common/model_files.h"
#include "models/experts.h"
#include "models/rope.h"

typedef struct language_model language_model;

struct language_model {
    /* Hidden states [batch, tokens, width] for `ids` at `positions`, both [batch, tokens]. */
    tg_var (*body)(const language_model *model, tg_var ids, tg_var positions);
    /* Logits [..., vocabulary] for hidden states [..., width]. */
    tg_var (*head)(const language_model *model, tg_var hidden);

    tg_tree *weights;
    /* Paths in `weights`. In a tied model the last two are the same. */
    const char *blocks, *embedding, *unembedding;
    const char *matrices; /* a pattern: the layers of the blocks that may be quantized */

    int layers, heads, kv_heads;
    int context; /* the most positions that it can attend to */
    double epsilon;
    bool normalizes_heads; /* queries and keys, before they rotate */
    rope rope;
    routing experts;
    tg_cache_options cache;
};

/* The architectures. Each `open` reads the settings, and refuses what it does not implement. */

language_model llama_open(tg_arena *arena, tg_tree *weights, config settings, tg_error *err);
language_model llama_open_gguf(tg_arena *arena, const model_files *files, tg_error *err);
/* One with no settings yet, over weights that have Hugging Face's names. */
language_model llama_over(tg_tree *weights, bool tied);
tg_var llama_body(const language_model *model, tg_var ids, tg_var positions);
tg_var llama_head(const language_model *model, tg_var hidden);

language_model gpt2_open(tg_arena *arena, tg_tree *weights, config settings, tg_error *err);

/* The model in `files`, quantized if `engine` asks for that. It outlives the arena of `files`. */
language_model language_model_open(tg_arena *arena, const model_files *files,
                                   const engine_options *engine, tg_error *err);

/*
 * One graph for prompts and for decoding. Its inputs are "ids" and "positions" [batch, tokens], its
 * state is "cache", and its output is the last token's "logits" [batch, vocabulary].
 */
tg_graph *language_model_trace(const language_model *model, tg_error *err);

#endif
