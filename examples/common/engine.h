/* Where and how a model runs: the options that the programs share. */
#ifndef EXAMPLES_ENGINE_H
#define EXAMPLES_ENGINE_H

#include "common/options.h"

#include <tgraph/tgraph.h>

/* Values of `bits` besides a quantized width. */
enum { BITS_AS_STORED = 0, BITS_EXACT = 32 };

typedef struct engine_options {
    const char *folder; /* or a GGUF file */
    int bits;
    bool is_fast;             /* TG_PRECISION_FAST, unless `bits` asks for exact results */
    const char *mode, *cache; /* for language models; NULL is the default */
    tg_device_options device;
} engine_options;

/* clang-format off */
#define ENGINE_DEVICE_OPTIONS(engine)                                                              \
    {"--device", "NAME", "where to run (default: cpu)", .text = &(engine).device.name},            \
    {"--threads", "N", "CPU threads (default: all that the process may use)",                      \
     .integer = &(engine).device.threads, .min = 1, .max = 1024}
#define ENGINE_OPTIONS(engine)                                                                     \
    {"--model", "PATH", "a Hugging Face model folder, or a language model's GGUF file",            \
     .text = &(engine).folder},                                                                    \
    {"--bits", "N", "2-6 or 8 quantizes while loading, 32 computes in exact f32 (default: as "     \
     "stored)", .integer = &(engine).bits, .min = 2, .max = 32},                                   \
    ENGINE_DEVICE_OPTIONS(engine)
#define LANGUAGE_MODEL_OPTIONS(engine)                                                             \
    ENGINE_OPTIONS(engine),                                                                        \
    {"--mode", "NAME", "quantizes while loading: affine, mxfp4, mxfp8 or nvfp4",                   \
     .text = &(engine).mode},                                                                      \
    {"--cache", "DTYPE", "f16, bf16 or f32 (default: f32 for f32 weights and --bits 32, else "     \
     "f16)", .text = &(engine).cache}
/* clang-format on */

/* Exits if the options make no sense. */
void engine_check(const command *program, const engine_options *engine);

/* The format that the options ask for. Its `bits` are 0 if they ask for none. */
tg_quant engine_quant(const engine_options *engine);
/* By default a cache is as wide as the layer `embedding`, and never narrower than 16 bits. */
tg_dtype engine_cache(const engine_options *engine, const tg_tree *embedding);

/* Compiles `graph`, and gives a runner that is freed with the arena. */
tg_runner *engine_start(tg_arena *arena, const engine_options *engine, const tg_graph *graph,
                        const tg_runner_options *options, tg_error *err);

#endif
