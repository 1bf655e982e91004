/* What the sweep calls beside the library. Its driver reads these declarations. */
#ifndef BENCH_SWEEP_H
#define BENCH_SWEEP_H

#include <tgraph/text.h>
#include <tgraph/tgraph.h>

/* Does `calls` times what a user does for a result: sets the inputs, runs, gets the outputs. */
void tg_sweep_run(tg_runner *runner, const tg_view *inputs, int input_count, int output_count,
                  int calls, tg_error *err);

/* Loads a file, and brings each of its tensors into memory. */
tg_tree *tg_sweep_load(tg_arena *arena, const char *path, const tg_load_options *options,
                       tg_error *err);

/* Opens an ONNX file or a graph file, runs it once, and frees it. */
void tg_sweep_first_result(const char *path, bool is_onnx, tg_view input, tg_view output,
                           const tg_compile_options *options, tg_error *err);

#endif
