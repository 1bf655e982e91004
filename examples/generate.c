/* Generates text with a language model of the Llama family or GPT-2, or scores a text. */
#include "common/chat.h"
#include "common/clock.h"
#include "common/sample.h"
#include "common/text_file.h"
#include "models/adapters.h"
#include "models/perplexity.h"
#include "models/sequence.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { WINDOW = 512 };

typedef struct request {
    const char *text, *adapters;
    engine_options engine;
    sampling sampling;
    int tokens;
    bool raw, ids;
    const char *scored_file, *encoding;
    int window;
} request;

/* All that is kept of a model's files. */
typedef struct loaded {
    language_model model;
    const tg_tokenizer *tokenizer;
    const chat_format *chat; /* NULL for plain text */
    tg_tokens ends;
} loaded;

static loaded load(tg_arena *arena, const request *job, tg_error *err) {
    tg_arena *scratch = tg_arena_new(NULL, err);
    const model_files files = model_files_open(scratch, job->engine.folder, err);
    loaded self = {language_model_open(arena, &files, &job->engine, err)};
    if (job->adapters)
        adapters_load(arena, &self.model, job->adapters, err);
    self.tokenizer = tokenizer_load(arena, &files, err);
    self.ends = end_tokens(arena, &files, self.tokenizer, err);
    if (!job->raw && !job->scored_file)
        self.chat = chat_format_load(arena, &files, self.tokenizer, err);
    tg_arena_free(scratch);
    return self;
}

static bool is_end(const loaded *self, int32_t id) {
    for (size_t i = 0; i < self->ends.count; i++)
        if (id == self->ends.ids[i])
            return true;
    return self->chat && id == chat_end_of_turn(self->chat);
}

static void show(tg_text text, tg_error *err) {
    if (text.length && (!fwrite(text.bytes, text.length, 1, stdout) || fflush(stdout)))
        tg_fail(err, TG_ERROR_IO, "cannot write the output");
}

static void report(const char *phase, int tokens, double seconds) {
    fprintf(stderr, "%s: %d token%s, %.1f tokens/s\n", phase, tokens, tokens == 1 ? "" : "s",
            tokens ? tokens / seconds : 0);
}

static void generate(tg_arena *arena, const request *job, tg_error *err) {
    const loaded self = load(arena, job, err);
    const language_model model = self.model;
    const tg_tokenizer *tokenizer = self.tokenizer;
    const tg_tokens prompt =
        self.chat ? chat_encode(arena, self.chat, job->text, err)
                  : tg_encode(arena, tokenizer, job->text, strlen(job->text), NULL, err);
    const int length = (int)prompt.count;
    if (length == 0)
        tg_fail(err, TG_ERROR_ARGUMENT, "the prompt has no tokens");
    if (length >= model.context)
        tg_fail(err, TG_ERROR_LIMIT,
                "the prompt has %d tokens, which leaves no room in the model's context of %d",
                length, model.context);

    const int room = model.context - length;
    const int limit = job->tokens < room ? job->tokens : room;
    sequence text = sequence_start(arena, &model, &job->engine, length + limit, NULL, err);
    sampler *chooser = sampler_new(arena, job->sampling, text.vocabulary, err);
    tg_decoder *decoder = tg_decoder_new(arena, tokenizer, NULL, err);
    /* A decoder may drop the space before a text's first word, which a continuation needs. */
    for (int i = 0; !self.chat && i < length; i++)
        tg_decoder_push(decoder, prompt.ids[i], err);
    if (err->code)
        return;

    /* The whole prompt goes in, and then each new token in turn. The cache holds the past. */
    const double started = seconds_now();
    const float *logits = sequence_feed(&text, prompt.ids, length, err);
    const double prompted = seconds_now();
    int count = 0;
    while (count < limit) {
        const int32_t id = sample(chooser, logits, err);
        if (err->code || is_end(&self, id))
            break;
        if (job->ids)
            printf("%d\n", id);
        else if (tg_token_text(tokenizer, id)) /* a vocabulary can be padded past its tokens */
            show(tg_decoder_push(decoder, id, err), err);
        if (++count < limit)
            logits = sequence_feed(&text, &id, 1, err);
    }
    show(tg_decoder_finish(decoder), err);
    const double finished = seconds_now();
    if (err->code)
        return;

    fflush(stdout);
    fputs("\n\n", stderr);
    if (count == room && room < job->tokens)
        fprintf(stderr, "stopped: the model's context of %d tokens is full\n", model.context);
    report("prompt", length, prompted - started);
    report("decode", text.length - length, finished - prompted);
}

static void score(tg_arena *arena, const request *job, tg_error *err) {
    const char *text = read_text(arena, job->scored_file, job->encoding, err);
    if (!text) {
        const tg_error cause = *err;
        *err = (tg_error){0};
        tg_fail(err, cause.code, "%s%s", cause.message,
                cause.code == TG_ERROR_FORMAT ? "; name its encoding, as in --encoding CP1252"
                                              : "");
        return;
    }
    /* Some editors end a file with a line end, and some do not. */
    size_t length = strlen(text);
    while (length && text[length - 1] == '\n')
        length--;
    const loaded self = load(arena, job, err);
    const tg_tokens tokens =
        tg_encode(arena, self.tokenizer, text, length, &(tg_encode_options){.bare = true}, err);
    const int context = self.model.context;
    const scored_text scored = {tokens.ids, (int)tokens.count,
                                start_token(arena, self.tokenizer, err),
                                job->window        ? job->window
                                : context < WINDOW ? context
                                                   : WINDOW};
    const int count = scored.count - (scored.start < 0);
    if (count < 1)
        tg_fail(err, TG_ERROR_ARGUMENT, "%s has too little text to score", job->scored_file);
    if (scored.window > context)
        tg_fail(err, TG_ERROR_LIMIT, "--window is larger than the model's context of %d", context);

    const double started = seconds_now();
    const double loss = mean_loss(arena, &self.model, &job->engine, scored, err);
    if (isnan(loss))
        tg_fail(err, TG_ERROR_FORMAT, "the model's logits are not finite");
    if (err->code)
        return;
    printf("%.4f\n", exp(loss));
    fflush(stdout);
    report("scored", count, seconds_now() - started);
}

int main(int argc, char **argv) {
    request job = {
        .tokens = 256,
        .sampling = {.temperature = 0.7, .top_k = 40, .top_p = 0.9},
    };
    job.sampling.seed = (int)((int64_t)(seconds_now() * 1e6) % INT_MAX);
    const option options[] = {
        LANGUAGE_MODEL_OPTIONS(job.engine),
        {"--lora", "FILE", "adapters that finetune saved", .text = &job.adapters},
        {"--tokens", "N", "the most tokens to generate (default: 256)", .integer = &job.tokens,
         .min = 1, .max = INT_MAX},
        {"--temperature", "T", "0 always takes the likeliest token (default: 0.7)",
         .number = &job.sampling.temperature, .max = 100},
        {"--top-k", "K", "draw from the K likeliest tokens; 0 is all (default: 40)",
         .integer = &job.sampling.top_k, .max = INT_MAX},
        {"--top-p", "P", "of those, keep the fewest with a probability of P (default: 0.9)",
         .number = &job.sampling.top_p, .max = 1},
        {"--seed", "N", "makes the draws repeatable (default: from the clock)",
         .integer = &job.sampling.seed, .max = INT_MAX},
        {"--raw", NULL, "continue the prompt as plain text, without the chat format",
         .flag = &job.raw},
        {"--ids", NULL, "print token ids, one on each line, instead of text", .flag = &job.ids},
        {"--perplexity", "FILE", "print the perplexity of a text file, in place of generating",
         .text = &job.scored_file},
        {"--window", "N", "tokens of that file to predict in one context (default: 512)",
         .integer = &job.window, .min = 1, .max = INT_MAX},
        {"--encoding", "NAME", "of that file (default: UTF-8, or UTF-16 with a byte-order mark)",
         .text = &job.encoding},
        {0},
    };
    const command program = {"generate", "--model PATH [OPTION]... PROMPT | --perplexity FILE",
                             "Streams a language model's answer to PROMPT.", options};
    const int count = parse_command_line(&program, argc, argv);
    if (job.scored_file && count)
        usage_error(&program, "--perplexity takes the place of a prompt");
    if (!job.scored_file && count != 1)
        usage_error(&program, count ? "give one prompt, in quotes" : "a prompt is needed");
    job.text = argv[0];
    if (count && !job.text[0])
        usage_error(&program, "the prompt is empty");
    engine_check(&program, &job.engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    (job.scored_file ? score : generate)(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
