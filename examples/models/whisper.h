/* Whisper, from "Robust Speech Recognition via Large-Scale Weak Supervision" (Radford et al.,
 * 2022). */
#ifndef EXAMPLES_WHISPER_H
#define EXAMPLES_WHISPER_H

#include "common/engine.h"

/* The encoder hears 30 s at 16 kHz, and gives 50 states for each second. */
enum { WHISPER_RATE = 16000, WHISPER_SECONDS = 30, WHISPER_STATES = 50 * WHISPER_SECONDS };

typedef struct whisper_stack {
    const tg_tree *weights;
    int layers, heads;
} whisper_stack;

typedef struct whisper {
    const tg_tree *weights;
    whisper_stack encoder, decoder;
    int bands, width, vocabulary;
    int context; /* the most tokens in the decoder */
    tg_dtype cache;
} whisper;

/* The model in a Hugging Face folder, quantized if `engine` asks for that. */
whisper whisper_load(tg_arena *arena, const engine_options *engine, tg_error *err);

/* Fills the state "audio", which the decoder reads, from up to 30 s of `sound [1, samples]`. */
void whisper_encode(const whisper *model, tg_var sound);

/*
 * The logits [1, vocabulary] of the token after `ids [1, tokens]` at `positions [tokens]`. The
 * state "cache" holds the tokens before them.
 */
tg_var whisper_decode(const whisper *model, tg_var ids, tg_var positions);

#endif
