/* A language model's LoRA adapters, as a file. */
#ifndef EXAMPLES_ADAPTERS_H
#define EXAMPLES_ADAPTERS_H

#include "models/language_model.h"

/* The tree to save: the adapters, and what they assume of the model's layout. */
tg_tree *adapters_of(tg_arena *arena, const language_model *model, tg_error *err);

/* Puts the adapters in the file at `path` on the model's weights. */
void adapters_load(tg_arena *arena, language_model *model, const char *path, tg_error *err);

#endif
