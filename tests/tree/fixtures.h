/* Trees for the tests, and their walks as text. */
#ifndef TESTS_TREE_FIXTURES_H
#define TESTS_TREE_FIXTURES_H

#include "support/support.h"

/* A constant f32[count] whose elements are all `value`. */
tg_tensor *filled(tg_arena *arena, int count, float value, tg_error *err);
/* Sets a parameter over a new `filled` tensor, and returns the tensor. */
tg_tensor *add_parameter(tg_arena *arena, tg_tree *tree, const char *path, int count, float value,
                         tg_error *err);
/* A quantized layer of 2 x 64 weights. */
tg_tree *quantized_layer(tg_arena *arena, tg_quant quant, tg_error *err);
/* Every kind of node, with `head.weight` tied to `embed.weight`. */
tg_tree *sample_model(tg_arena *arena, tg_error *err);

/* The first element of the tensor at `path`. */
double first_value(const tg_tree *tree, const char *path);

/* Every event of a walk, such as "record{ a:parameter b:list{ } }". Valid until the next call. */
const char *events_of(const tg_tree *tree);
/* The paths of the leaves, between spaces. Valid until the next call. */
const char *leaves_of(const tg_tree *tree);
const char *path_of(const tg_tree *tree);

#endif
