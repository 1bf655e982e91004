/* A language model as people download it: a Hugging Face folder, or a GGUF file. */
#ifndef EXAMPLES_MODEL_FILES_H
#define EXAMPLES_MODEL_FILES_H

#include "common/config.h"

#include <tgraph/tree.h>

typedef struct model_files {
    const char *path;
    tg_tree *gguf; /* NULL for a Hugging Face folder */
    config
        settings; /* config.json, or the GGUF metadata by its dotted keys, with arrays left empty */
} model_files;

/* A vocabulary makes GGUF metadata large, so give this an arena that can be freed after loading. */
model_files model_files_open(tg_arena *arena, const char *path, tg_error *err);

#endif
