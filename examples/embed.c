/* Turns sentences into vectors with a model of the BERT family, and says how alike they are. */
#include "common/config.h"
#include "common/graphs.h"
#include "models/bert.h"
#include "models/pooling.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <tgraph/text.h>

/* Sentences go in this many at a time, which bounds the workspace. */
enum { BATCH = 32 };

typedef struct embedder {
    tg_arena *arena;
    const tg_tokenizer *tokenizer;
    tg_runner *runner;
    size_t limit; /* tokens in a sentence */
    size_t width; /* of a vector */
} embedder;

static tg_graph *trace_model(const bert *model, pooling how, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model->weights);
    const tg_shape shape = TG_SHAPE(tg_batch(trace), tg_symbol(trace, "tokens"));
    const tg_var ids = tg_input(trace, "ids", TG_I32, shape);
    const tg_var mask = tg_input(trace, "mask", TG_BOOL, shape);

    tg_output(trace, "hidden", bert_encode(model, ids, mask)); /* [batch, tokens, width] */
    tg_graph *encoder = tg_trace_finish(trace, err);
    tg_graph *graph = pooled(how, encoder, err);
    tg_graph_free(encoder);
    return graph;
}

static bool ignores_case(const embedder *self, tg_error *err) {
    const tg_encode_options bare = {.bare = true};
    const tg_tokens upper = tg_encode(self->arena, self->tokenizer, "A", 1, &bare, err);
    return upper.count == 1 && upper.ids[0] == tg_token_id(self->tokenizer, "a");
}

static embedder embedder_load(tg_arena *arena, const engine_options *engine, tg_error *err) {
    const char *folder = engine->folder;
    const bert model = bert_load(arena, folder, engine->bits, err);
    embedder self = {arena, tg_tokenizer_load(arena, folder, err)};

    const config settings = config_load_optional(arena, folder, "sentence_bert_config.json", err);
    const int limit = config_size(settings, "max_seq_length", model.context, err);
    self.limit = limit < model.context ? limit : model.context;
    if (!ignores_case(&self, err))
        config_expect_flag(settings, "do_lower_case", false, err);

    tg_graph *graph = trace_model(&model, pooling_load(arena, folder, err), err);
    self.runner = engine_start(arena, engine, graph, NULL, err);
    self.width = (size_t)output_width(graph);
    tg_graph_free(graph);
    return self;
}

/* Writes `vectors [count, width]`. Short sentences are padded to the longest, and masked. */
static void embed_batch(const embedder *self, char **sentences, size_t count, float *vectors,
                        tg_error *err) {
    tg_tokens rows[BATCH];
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) {
        const char *text = sentences[i];
        rows[i] = tg_encode(self->arena, self->tokenizer, text, strlen(text), NULL, err);
        if (rows[i].count > self->limit)
            fprintf(stderr, "embed: a sentence of %zu tokens is cut to the model's %zu\n",
                    rows[i].count, self->limit);
        tokens = rows[i].count > tokens ? rows[i].count : tokens;
    }
    tokens = tokens < self->limit ? tokens : self->limit;

    int32_t *ids = tg_arena_alloc(self->arena, count * tokens * sizeof *ids, err);
    bool *mask = tg_arena_alloc(self->arena, count * tokens * sizeof *mask, err);
    for (size_t i = 0; i < count && !err->code; i++) {
        for (size_t j = 0; j < tokens && j < rows[i].count; j++) {
            /* A sentence that is cut keeps its closing [SEP]. */
            ids[i * tokens + j] = rows[i].ids[j == tokens - 1 ? rows[i].count - 1 : j];
            mask[i * tokens + j] = true;
        }
    }
    tg_set_input(self->runner, "ids", TG_VIEW(ids, TG_I32, count, tokens), err);
    tg_set_input(self->runner, "mask", TG_VIEW(mask, TG_BOOL, count, tokens), err);
    tg_set_output(self->runner, "vectors", TG_VIEW(vectors, TG_F32, count, self->width), err);
    tg_run(self->runner, err);
}

static double dot(const float *a, const float *b, size_t width) {
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* A table of the cosine of each pair. */
static void print_similarities(char **sentences, const float *vectors, size_t count, size_t width) {
    printf("    ");
    for (size_t j = 0; j < count; j++)
        printf("%7zu", j + 1);
    printf("\n");
    for (size_t i = 0; i < count; i++) {
        printf("%4zu", i + 1);
        for (size_t j = 0; j < count; j++) {
            const float *a = vectors + i * width, *b = vectors + j * width;
            printf("%7.3f", dot(a, b, width) / sqrt(dot(a, a, width) * dot(b, b, width)));
        }
        printf("  %s\n", sentences[i]);
    }
}

static void print_vectors(const float *vectors, size_t count, size_t width) {
    for (size_t i = 0; i < count * width; i++)
        printf("%.9g%c", vectors[i], (i + 1) % width ? ' ' : '\n');
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    bool as_vectors = false;
    const option options[] = {
        ENGINE_OPTIONS(engine),
        {"--vectors", NULL, "print each sentence's vector on a line instead", .flag = &as_vectors},
        {0},
    };
    const command program = {"embed", "--model DIR [OPTION]... SENTENCE...",
                             "Prints the cosine similarity of each pair of sentences.", options};
    const size_t count = parse_command_line(&program, argc, argv);
    if (count < (as_vectors ? 1 : 2))
        usage_error(&program, "give two sentences or more, each in quotes, or one with --vectors");
    engine_check(&program, &engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const embedder model = embedder_load(arena, &engine, &err);
    float *vectors = tg_arena_alloc(arena, count * model.width * sizeof(float), &err);
    for (size_t done = 0; done < count && !err.code; done += BATCH)
        embed_batch(&model, argv + done, count - done < BATCH ? count - done : BATCH,
                    vectors + done * model.width, &err);

    if (!err.code && as_vectors)
        print_vectors(vectors, count, model.width);
    else if (!err.code)
        print_similarities(argv, vectors, count, model.width);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
