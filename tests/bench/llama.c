/* Times the Llama of examples/models on a prompt and on decoding, with random weights. */
#include "common/clock.h"
#include "models/sequence.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct architecture {
    const char *name;
    int layers, width, inner, heads, kv_heads, vocabulary;
} architecture;

/* SmolLM2-135M and Llama-3.2-1B. Both tie the embedding. */
static const architecture architectures[] = {
    {"135M", 30, 576, 1536, 9, 3, 49152},
    {"1B", 16, 2048, 8192, 32, 8, 128256},
};

enum { GROUP = 64, BITS_BF16 = 16 };

typedef struct benchmark {
    const architecture *size;
    engine_options engine;
    int bits, prompt, tokens, depth, repetitions;
    bool profile;
} benchmark;

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*state >> 32);
}

typedef struct builder {
    tg_arena *arena;
    int bits;
    uint64_t random;
    tg_error *err;
} builder;

/* A tensor like `values`. Codes are random bits, and floats lie within `spread` of `centre`. */
static tg_tree *random_leaf(builder *make, tg_view values, float centre, float spread) {
    const size_t count = tg_view_count(values);
    uint32_t *codes = values.data = malloc(count * sizeof *codes);
    float *floats = malloc(count * sizeof *floats);
    if (!codes || !floats) {
        tg_fail(make->err, TG_ERROR_MEMORY, "out of memory");
    } else if (values.dtype == TG_U32) {
        for (size_t i = 0; i < count; i++)
            codes[i] = next_random(&make->random);
    } else {
        for (size_t i = 0; i < count; i++)
            floats[i] = centre + spread * ((float)next_random(&make->random) * 0x1p-31F - 1);
        tg_view_copy(values, tg_view_of(floats, TG_F32, values.rank, values.shape), make->err);
    }
    tg_tensor *tensor = tg_tensor_constant(make->arena, values, make->err);
    free(codes);
    free(floats);
    return tg_buffer(make->arena, tensor, make->err);
}

/* The weights have a variance near 1 / columns, so activations keep their size. */
static tg_tree *random_matrix(builder *make, int64_t rows, int64_t columns) {
    tg_tree *layer = tg_record(make->arena, make->err);
    const float limit = sqrtf(3.0F / (float)columns);
    if (make->bits == BITS_BF16) {
        const tg_view weight = TG_VIEW(NULL, TG_BF16, rows, columns);
        tg_tree_set(layer, "weight", random_leaf(make, weight, 0, limit), make->err);
        return layer;
    }
    const float step = 2 * limit / (float)((1 << make->bits) - 1);
    const tg_view codes = TG_VIEW(NULL, TG_U32, rows, columns * make->bits / 32);
    const tg_view groups = TG_VIEW(NULL, TG_BF16, rows, columns / GROUP);
    const tg_static quant = {TG_STATIC_QUANT, .quant = {.bits = make->bits, .group_size = GROUP}};
    tg_tree_set(layer, "weight", random_leaf(make, codes, 0, 0), make->err);
    tg_tree_set(layer, "scales", random_leaf(make, groups, step, step / 8), make->err);
    tg_tree_set(layer, "biases", random_leaf(make, groups, -limit, limit / 8), make->err);
    tg_tree_set(layer, "quant", tg_static_field(make->arena, quant, make->err), make->err);
    return layer;
}

static tg_tree *random_norm(builder *make, int width) {
    return random_leaf(make, TG_VIEW(NULL, TG_BF16, width), 1, 0.1F);
}

static tg_tree *random_block(builder *make, const architecture *size) {
    const int width = size->width, kv_width = width / size->heads * size->kv_heads;
    tg_error *err = make->err;
    tg_tree *block = tg_record(make->arena, err);
    tg_tree_set(block, "input_layernorm.weight", random_norm(make, width), err);
    tg_tree_set(block, "self_attn.q_proj", random_matrix(make, width, width), err);
    tg_tree_set(block, "self_attn.k_proj", random_matrix(make, kv_width, width), err);
    tg_tree_set(block, "self_attn.v_proj", random_matrix(make, kv_width, width), err);
    tg_tree_set(block, "self_attn.o_proj", random_matrix(make, width, width), err);
    tg_tree_set(block, "post_attention_layernorm.weight", random_norm(make, width), err);
    tg_tree_set(block, "mlp.gate_proj", random_matrix(make, size->inner, width), err);
    tg_tree_set(block, "mlp.up_proj", random_matrix(make, size->inner, width), err);
    tg_tree_set(block, "mlp.down_proj", random_matrix(make, width, size->inner), err);
    return block;
}

static language_model random_llama(tg_arena *arena, const benchmark *job, tg_error *err) {
    const architecture *size = job->size;
    builder make = {arena, job->bits, 1, err};
    tg_tree *blocks = tg_list(arena, err), *weights = tg_record(arena, err);
    for (int layer = 0; layer < size->layers; layer++)
        tg_tree_append(blocks, random_block(&make, size), err);
    tg_tree_set(weights, "table", random_matrix(&make, size->vocabulary, size->width), err);
    tg_tree_set(weights, "model.layers", blocks, err);
    tg_tree_set(weights, "model.norm.weight", random_norm(&make, size->width), err);
    return (language_model){
        .body = llama_body,
        .head = llama_head,
        .weights = weights,
        .embedding = "table",
        .unembedding = "table",
        .layers = size->layers,
        .heads = size->heads,
        .kv_heads = size->kv_heads,
        .epsilon = 1e-5,
        .rope = {.base = 100000},
        .cache = {.dtype = TG_F16},
    };
}

static int slowest_first(const void *left, const void *right) {
    const tg_profile_entry *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

/* Sums what each step has taken since `before`, by its ops and kernel. */
static void print_profile(const tg_runner *runner, tg_profile_entry *before, double seconds) {
    size_t count = 0, kinds = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    tg_profile_entry *sums = before;
    for (size_t i = 0; i < count; i++) {
        tg_profile_entry step = steps[i];
        step.calls -= before[i].calls;
        step.seconds -= before[i].seconds;
        size_t kind = 0;
        while (kind < kinds && (strcmp(sums[kind].ops, step.ops) != 0 ||
                                strcmp(sums[kind].kernel, step.kernel) != 0))
            kind++;
        if (kind == kinds) {
            sums[kinds++] = step;
        } else {
            sums[kind].calls += step.calls;
            sums[kind].seconds += step.seconds;
        }
    }
    qsort(sums, kinds, sizeof *sums, slowest_first);
    fprintf(stderr, "  share    calls   us/call  ops (kernel); %zu steps\n", count);
    for (size_t i = 0; i < kinds && sums[i].calls; i++)
        fprintf(stderr, "%6.1f%% %8lld %9.2f  %s (%s)\n", 100 * sums[i].seconds / seconds,
                (long long)sums[i].calls, 1e6 * sums[i].seconds / (double)sums[i].calls,
                sums[i].ops, sums[i].kernel);
}

/* Prints the tokens per second of each repetition of `runs` runs of `tokens` tokens. */
static void measure(tg_arena *arena, const benchmark *job, const char *name, sequence *text,
                    const int32_t *ids, int runs, int tokens, tg_error *err) {
    text->length = job->depth;
    const float *logits = sequence_feed(text, ids, tokens, err); /* warms up */
    if (logits && !isfinite(logits[0]))
        tg_fail(err, TG_ERROR_FORMAT, "the logits are not finite");
    size_t steps = 0;
    const tg_profile_entry *profile = tg_runner_profile(text->runner, &steps);
    tg_profile_entry *before = tg_arena_alloc(arena, steps * sizeof *before, err);
    if (!before)
        return;
    memcpy(before, profile, steps * sizeof *before);

    double total = 0;
    printf("%s", name);
    for (int repetition = 0; repetition < job->repetitions && !err->code; repetition++) {
        text->length = job->depth;
        const double started = seconds_now();
        for (int run = 0; run < runs; run++)
            sequence_feed(text, ids + run, tokens, err);
        const double seconds = seconds_now() - started;
        printf(" %.2f", runs * tokens / seconds);
        total += seconds;
    }
    printf("\n");
    fflush(stdout);
    if (job->profile)
        print_profile(text->runner, before, total);
}

static void run(tg_arena *arena, const benchmark *job, tg_error *err) {
    const language_model model = random_llama(arena, job, err);
    const int capacity = job->depth + (job->prompt > job->tokens ? job->prompt : job->tokens);
    const tg_runner_options options = {.profile = job->profile};
    sequence text = sequence_start(arena, &model, &job->engine, capacity, &options, err);
    int32_t *ids = tg_arena_alloc(arena, capacity * sizeof *ids, err);
    if (!ids)
        return;
    uint64_t random = 2;
    for (int i = 0; i < capacity; i++)
        ids[i] = (int32_t)(next_random(&random) % job->size->vocabulary);

    if (job->depth)
        sequence_feed(&text, ids, job->depth, err);
    if (job->prompt)
        measure(arena, job, "prompt", &text, ids, 1, job->prompt, err);
    if (job->tokens)
        measure(arena, job, "decode", &text, ids, job->tokens, 1, err);
}

int main(int argc, char **argv) {
    benchmark job = {.bits = 4, .prompt = 512, .tokens = 128, .repetitions = 3};
    tg_device_options *device = &job.engine.device;
    const option options[] = {
        {"--bits", "N", "2-6 or 8, or 16 for bf16 (default: 4)", .integer = &job.bits, .min = 2,
         .max = 16},
        {"--prompt", "N", "tokens in the prompt (default: 512)", .integer = &job.prompt,
         .max = 1e6},
        {"--tokens", "N", "tokens to decode (default: 128)", .integer = &job.tokens, .max = 1e6},
        {"--depth", "N", "tokens in the cache before each (default: 0)", .integer = &job.depth,
         .max = 1e6},
        {"--repetitions", "N", "(default: 3)", .integer = &job.repetitions, .min = 1, .max = 1e6},
        {"--device", "NAME", "(default: cpu)", .text = &device->name},
        {"--tier", "NAME", "the highest CPU tier to use", .text = &device->max_tier},
        {"--threads", "N", "(default: all)", .integer = &device->threads, .min = 1, .max = 1024},
        {"--profile", NULL, "show where the time goes", .flag = &job.profile},
        {0},
    };
    const command program = {"bench_llama", "[OPTION]... 135M|1B",
                             "Prints tokens per second, once for each repetition.", options};
    const int count = parse_command_line(&program, argc, argv);
    for (size_t i = 0; count == 1 && i < sizeof architectures / sizeof *architectures; i++)
        if (!strcmp(argv[0], architectures[i].name))
            job.size = &architectures[i];
    if (!job.size)
        usage_error(&program, "name one architecture");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    run(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
