/* What the samples of the docs take for granted. extract.awk says how a test includes one. */
#ifndef TESTS_DOCS_SCAFFOLD_H
#define TESTS_DOCS_SCAFFOLD_H

#include "support/shorthand.h"

#include <stdio.h>
#include <string.h>

/* For a group whose samples name files in the current folder. */
int enter_sample_folder(void **state);

/* Collects stdout, from the first call to the second. The text is valid until the next pair. */
void start_capture(void);
const char *end_capture(void);

/* Seeded random f32 values. */
#define RANDOM(arena, ...) random_view(arena, &(uint64_t){1}, TG_VIEW(NULL, TG_F32, __VA_ARGS__))
/* The f32 values that are listed. */
#define FLOATS(...) TG_VIEW(((const float[]){__VA_ARGS__}), TG_F32, TG_COUNT_OF(float, __VA_ARGS__))

/* Mutable linear layers of `inputs` to `outputs`, at each of `paths`, which ends with NULL. */
tg_tree *make_layers(tg_arena *arena, const char *const *paths, int64_t inputs, int64_t outputs);
/* The mutable layers "fc1", of 784 to 64, and "fc2", of 64 to 10. */
tg_tree *make_classifier(tg_arena *arena);
/* From "x" [batch, 784] to "logits", on constant copies of the weights under "model". */
tg_graph *trace_classifier(tg_arena *arena, const tg_tree *model);
/* What that graph gives. */
tg_view classifier_logits(tg_arena *arena, const tg_tree *model, tg_view x);
/* `plan` gives what that graph does. */
void assert_plan_classifies(tg_arena *arena, const tg_plan *plan, const tg_graph *graph);

/* The folder "SmolLM2-135M", whose layers are "mlp.up_proj" and "mlp.down_proj". */
void save_language_model(tg_arena *arena);
/* An ONNX file from "x" [batch, 64] to "y" [batch, 8], by the matrix "fc.weight". */
void save_onnx_layer(tg_arena *arena, const char *name);
void make_folder(const char *path);

/* An output of one run, which `arena` owns. `inputs` are all of the graph's, in order. */
tg_view run_graph(tg_arena *arena, const tg_graph *graph, const tg_view *inputs,
                  const char *output);

/* These fail the test on an error, and the arena frees what they give. */

tg_graph *keep_graph(tg_arena *arena, tg_graph *graph);
tg_graph *finish_trace(tg_arena *arena, tg_trace *trace);

#endif
