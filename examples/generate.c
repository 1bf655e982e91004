/* Generates text with a language model of the Llama family or GPT-2. */
#include "common/chat.h"
#include "common/clock.h"
#include "common/sample.h"
#include "models/sequence.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct request {
    const char *text;
    engine_options engine;
    sampling sampling;
    int tokens;
    bool raw, ids;
} request;

/* What the model is given, and the tokens with which it says that it is done. */
typedef struct prompt {
    tg_tokens tokens;
    int32_t end_of_turn;
    const json_t *end_of_text; /* an id or a list of them */
} prompt;

static prompt make_prompt(tg_arena *arena, const request *job, const tg_tokenizer *tokenizer,
                          tg_error *err) {
    const char *folder = job->engine.folder;
    config settings = config_load_optional(arena, folder, "generation_config.json", err);
    if (!config_has(settings, "eos_token_id"))
        settings = config_load(arena, folder, "config.json", err);

    const chat_format *chat = job->raw ? NULL : chat_format_load(arena, folder, tokenizer, err);
    return (prompt){
        .tokens = chat ? chat_encode(arena, chat, job->text, err)
                       : tg_encode(arena, tokenizer, job->text, strlen(job->text), NULL, err),
        .end_of_turn = chat ? chat_end_of_turn(chat) : -1,
        .end_of_text = json_object_get(settings.json, "eos_token_id"),
    };
}

static bool is_id(const json_t *value, int32_t id) {
    return json_is_number(value) && json_number_value(value) == id;
}

static bool is_end(const prompt *input, int32_t id) {
    for (size_t i = 0; i < json_array_size(input->end_of_text); i++)
        if (is_id(json_array_get(input->end_of_text, i), id))
            return true;
    return id == input->end_of_turn || is_id(input->end_of_text, id);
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
    const engine_options *engine = &job->engine;
    const language_model model = language_model_load(arena, engine->folder, engine->bits, err);
    const tg_tokenizer *tokenizer = tg_tokenizer_load(arena, engine->folder, err);
    const prompt input = make_prompt(arena, job, tokenizer, err);
    const int length = (int)input.tokens.count;
    if (length == 0)
        tg_fail(err, TG_ERROR_ARGUMENT, "the prompt has no tokens");
    if (length >= model.context)
        tg_fail(err, TG_ERROR_LIMIT,
                "the prompt has %d tokens, which leaves no room in the model's context of %d",
                length, model.context);

    const int room = model.context - length;
    const int limit = job->tokens < room ? job->tokens : room;
    sequence text = sequence_start(arena, &model, engine, length + limit, NULL, err);
    sampler *chooser = sampler_new(arena, job->sampling, text.vocabulary, err);
    tg_decoder *decoder = tg_decoder_new(arena, tokenizer, NULL, err);
    if (err->code)
        return;

    /* The whole prompt goes in, and then each new token in turn. The cache holds the past. */
    const double started = seconds_now();
    const float *logits = sequence_feed(&text, input.tokens.ids, length, err);
    const double prompted = seconds_now();
    int count = 0;
    while (count < limit) {
        const int32_t id = sample(chooser, logits, err);
        if (err->code || is_end(&input, id))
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

int main(int argc, char **argv) {
    request job = {
        .tokens = 256,
        .sampling = {.temperature = 0.7, .top_k = 40, .top_p = 0.9},
    };
    job.sampling.seed = (int)((int64_t)(seconds_now() * 1e6) % INT_MAX);
    const option options[] = {
        ENGINE_OPTIONS(job.engine),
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
        {0},
    };
    const command program = {"generate", "--model DIR [OPTION]... PROMPT",
                             "Streams a language model's answer to PROMPT.", options};
    const int count = parse_command_line(&program, argc, argv);
    if (count != 1)
        usage_error(&program, count ? "give one prompt, in quotes" : "a prompt is needed");
    job.text = argv[0];
    if (!job.text[0])
        usage_error(&program, "the prompt is empty");
    engine_check(&program, &job.engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    generate(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
