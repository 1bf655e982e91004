/* Steps that many tests take. Each fails the test on an error. */
#ifndef TESTS_SUPPORT_SHORTHAND_H
#define TESTS_SUPPORT_SHORTHAND_H

#include "support/support.h"

tg_view values_at(const tg_tree *tree, const char *path);
/* Computes `var` into `arena`. */
tg_view value_of(tg_arena *arena, tg_var var);

void write_text(const char *path, const char *text);
/* The bytes of a file, and a NUL, kept in `arena`. */
char *read_file(tg_arena *arena, const char *path, size_t *size);

/* For `tg_arena_defer`. */
void free_graph(void *graph);
void free_runner(void *runner);

/* The arena frees it. `options` may be NULL. */
tg_runner *make_runner(tg_arena *arena, const tg_graph *graph, const tg_compile_options *options);

#ifdef __linux__
int threads_in_process(void);
#endif

#endif
