/* The files that fuzzing starts from. They are made on the arena and trace of the ops' harness. */
#ifndef TESTS_FUZZ_SEEDS_H
#define TESTS_FUZZ_SEEDS_H

#include "ops/harness.h"

/* A new file's path in the folder of `target`, valid until the next call. */
const char *seed_path(const char *target);

void write_onnx_seeds(void);
void write_graph_seeds(void);
void write_tensor_seeds(void);
void write_text_seeds(void);

#endif
