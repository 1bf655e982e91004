/* Files: safetensors, GGUF and .npy. */
#ifndef TGRAPH_IO_H
#define TGRAPH_IO_H

#include "tree.h"

TG_BEGIN_DECLS

typedef struct tg_load_options {
    /** Maps the file. If it is then truncated, the system kills the process. */
    bool map;
    void *reserved[4];
} tg_load_options;

/**
 * Opens a safetensors or GGUF file, an index of shards, a model folder or a graph file's weights,
 * as a tree of constant tensors. It reads each when that is first needed, which fails if the file
 * was changed meanwhile. A file from `tg_save` gives back its whole tree. For any other, the dotted
 * names make the tree. The config.json beside safetensors says which layers are quantized, and how.
 * GGUF's metadata becomes static fields below "metadata".
 */
TG_API tg_tree *tg_load(tg_arena *arena, const char *path, const tg_load_options *options,
                        tg_error *err);

/**
 * Loads safetensors or GGUF from memory. It copies the tensors, unless `map` is set: `bytes` must
 * then stay unchanged for as long as any tensor, graph or plan uses them.
 */
TG_API tg_tree *tg_load_memory(tg_arena *arena, const void *bytes, size_t size,
                               const tg_load_options *options, tg_error *err);

/**
 * Saves `tree` as safetensors, with its whole structure in the metadata. The file at `path` is
 * replaced in one step once the new one is on disk, so a failure leaves it whole. It keeps its
 * permissions, and a symlink is followed, but not into a download cache. Leaves hold tensors, not
 * Vars, and all text outside arrays is UTF-8.
 */
TG_API bool tg_save(const tg_tree *tree, const char *path, tg_error *err);

/**
 * Writes the config.json that MLX's loaders need beside a file from `tg_save`, as safely: the one
 * at `base`, which must not describe a quantized model, with the formats of `tree`'s layers added.
 */
TG_API bool tg_save_mlx_config(const tg_tree *tree, const char *base, const char *path,
                               tg_error *err);

/** Reads a NumPy .npy file into a constant tensor. */
TG_API tg_tensor *tg_load_npy(tg_arena *arena, const char *path, tg_error *err);

/** Writes a .npy file, as safely as `tg_save`. NumPy has no bf16, so that is written as f32. */
TG_API bool tg_save_npy(tg_view values, const char *path, tg_error *err);

TG_END_DECLS
#endif
