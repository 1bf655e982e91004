/* Whisper's greedy search: from a window of sound to text tokens between time tokens. */
#ifndef EXAMPLES_WHISPER_SEARCH_H
#define EXAMPLES_WHISPER_SEARCH_H

#include "models/whisper.h"

#include <tgraph/text.h>

typedef struct whisper_task {
    const char *language; /* a code such as "de", or NULL for that of the first speech */
    bool translates;      /* into English */
} whisper_task;

typedef struct whisper_search {
    tg_runner *encoder, *decoder;
    const tg_tokenizer *tokenizer;
    int vocabulary, context;
    /* Text comes before `end`, the languages after `start`, and `first_time + n` is n / 50 s. */
    int32_t end, start, translate, first_time;
    int32_t task;     /* -1 for a model that knows only English */
    int32_t language; /* -1 until it is known */
    tg_tokens suppressed;
    bool *allowed; /* [vocabulary] */
    int32_t *ids;  /* [context] */
    int length;    /* the tokens in the cache */
} whisper_search;

/* Loads and compiles a model, for sound at `rate`. All of it lives in the arena. */
whisper_search whisper_start(tg_arena *arena, const engine_options *engine, whisper_task task,
                             int rate, tg_error *err);

/* Encodes up to 30 s. */
void whisper_hear(whisper_search *self, const float *samples, int64_t count, tg_error *err);

/* What was said in them, as "time text time" over and over. It is valid until the next call. */
tg_tokens whisper_write(whisper_search *self, tg_error *err);

#endif
