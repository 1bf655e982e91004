/* Language models with the sizes of well-known ones, and random weights. */
#ifndef BENCH_ARCHITECTURES_H
#define BENCH_ARCHITECTURES_H

#include "models/language_model.h"
#include "weights.h"

typedef enum family { LLAMA, QWEN2, GPT2, MIXTURE } family;

/* In each layer of a mixture. */
enum { EXPERTS = 32, CHOSEN_EXPERTS = 8 };

typedef struct architecture {
    const char *name;
    family family;
    int layers, width, inner, heads, kv_heads, vocabulary;
} architecture;

/* clang-format off */
#define LAYERS_OPTION(size)                                                                        \
    {"--layers", "N", "instead of the architecture's number", .integer = &(size).layers, .min = 1, \
     .max = 1000}
/* clang-format on */

/* Parses a command line that names one architecture. `size` gets that, but for any `--layers`. */
void parse_architecture(const command *program, int argc, char **argv, architecture *size);

/* Weights for `context` positions. The embedding is tied. */
tg_tree *random_weights(weight_maker *make, const architecture *size, int context);

/* The model over such weights, with an f16 cache. */
language_model model_over(tg_arena *arena, const architecture *size, tg_tree *weights,
                          tg_error *err);

#endif
