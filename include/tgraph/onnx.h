/* Importing ONNX models. A build without the importer gives TG_ERROR_UNSUPPORTED. */
#ifndef TGRAPH_ONNX_H
#define TGRAPH_ONNX_H

#include "graph.h"

TG_BEGIN_DECLS

/** The value of one input. */
typedef struct tg_onnx_sample {
    const char *input;
    tg_view values;
} tg_onnx_sample;

typedef struct tg_onnx_options {
    tg_allocator allocator; /**< the graph and its weights use it */
    /** Maps the files. If one is then truncated, the system kills the process. */
    bool map;
    /**
     * Only for a model that leaves an input's rank open, takes axes, shapes or the like as inputs,
     * has a rank that depends on a size, or broadcasts a dynamic axis. An input of the second kind
     * is fixed to its sample: that becomes its default, and any other value fails the run.
     * docs/onnx.md has the rules.
     */
    const tg_onnx_sample *samples;
    int sample_count;
    void *reserved[4];
} tg_onnx_options;

/**
 * Makes a graph of an ONNX file. Its weights are bound under "model", and each is read when first
 * needed, which fails if the file was changed meanwhile. Dynamic axes become symbols. Every
 * operator that is not supported is named in one TG_ERROR_UNSUPPORTED.
 */
TG_API tg_graph *tg_onnx_import(const char *path, const tg_onnx_options *options, tg_error *err);

/**
 * Imports from memory, without external data. It copies the weights, unless `map` is set: `bytes`
 * must then stay unchanged for as long as any graph or plan uses them.
 */
TG_API tg_graph *tg_onnx_import_memory(const void *bytes, size_t size,
                                       const tg_onnx_options *options, tg_error *err);

/** The supported operators in turn, such as "Conv" or "com.microsoft.Gelu"; NULL past the last. */
TG_API const char *tg_onnx_operator_at(int index);

TG_END_DECLS
#endif
