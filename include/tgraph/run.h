/* Compiling graphs and running them. */
#ifndef TGRAPH_RUN_H
#define TGRAPH_RUN_H

#include "device.h"
#include "graph.h"

TG_BEGIN_DECLS

/** A compiled graph. It is immutable, so threads may share it. */
typedef struct tg_plan tg_plan;

/** A workspace for one plan, used by one thread at a time. */
typedef struct tg_runner tg_runner;

typedef enum tg_precision {
    /**
     * A matmul may round its activations to suit narrow or quantized weights, and attention over
     * 16-bit keys and values may multiply 16-bit numbers.
     */
    TG_PRECISION_DEFAULT = 0,
    TG_PRECISION_EXACT, /**< activations are never rounded */
    TG_PRECISION_FAST,  /**< f32 weights may be rounded to bf16 or tf32 too */
} tg_precision;

typedef struct tg_compile_options {
    tg_device *device; /**< default: a CPU device of the plan's own */
    tg_precision precision;
    /** Runs every node by its reference kernel, with no passes or fusion. Slow; for checking. */
    bool reference;
    void *reserved[4];
} tg_compile_options;

/** Reads, folds and packs the weights. The graph and its arenas may be freed afterwards. */
TG_API tg_plan *tg_compile(const tg_graph *graph, const tg_compile_options *options, tg_error *err);
/** Its runners stay usable. */
TG_API void tg_plan_free(tg_plan *plan);

typedef struct tg_runner_options {
    bool profile; /**< times every step, for `tg_runner_profile` */
    void *reserved[4];
} tg_runner_options;

/** The workspace grows as runs need, unless it is reserved. */
TG_API tg_runner *tg_runner_new(const tg_plan *plan, const tg_runner_options *options,
                                tg_error *err);
/** Compiles a plan that only this runner uses, and that is freed with it. */
TG_API tg_runner *tg_runner_from_graph(const tg_graph *graph, const tg_compile_options *options,
                                       tg_error *err);
/** No run may be in progress. The outputs in its workspace end with it. */
TG_API void tg_runner_free(tg_runner *runner);

/**
 * Sizes the workspace for symbols up to `bounds`, which names every symbol. After that, a run on
 * one CPU thread makes no allocation, lock or system call, except in your own callbacks and kernels
 * and for an ONNX random operator that has no seed.
 */
TG_API bool tg_runner_reserve(tg_runner *runner, const tg_symbol_size *bounds, tg_error *err);

/* The `_at` forms take the number of an input or an output in place of its name. */

/**
 * Each run reads `values`, with any strides, until the input is set again, so keep that memory
 * alive. An output of the last run may serve as an input of the next. On failure the input is
 * unset.
 */
TG_API bool tg_set_input(tg_runner *runner, const char *name, tg_view values, tg_error *err);
TG_API bool tg_set_input_at(tg_runner *runner, int index, tg_view values, tg_error *err);

/**
 * Has runs write an output into `buffer`, which is row-major with the output's dtype and shape. It
 * may overlap an input, and a run that fails may have written to it. A NULL `buffer.data` returns
 * the output to the workspace.
 */
TG_API bool tg_set_output(tg_runner *runner, const char *name, tg_view buffer, tg_error *err);
TG_API bool tg_set_output_at(tg_runner *runner, int index, tg_view buffer, tg_error *err);

/**
 * As `tg_set_input` and `tg_set_output`, for row-major values in the memory of the plan's device:
 * from `tg_device_alloc` or, on CUDA, from any allocator. They never pass through the host, and
 * `tg_get_output` refuses such an output. On the CPU, device memory is host memory.
 *
 * A run with such a port starts after the work then queued on the caller's stream, and has finished
 * with the memory when it returns.
 */
TG_API bool tg_set_device_input(tg_runner *runner, const char *name, tg_view values, tg_error *err);
TG_API bool tg_set_device_output(tg_runner *runner, const char *name, tg_view buffer,
                                 tg_error *err);

/**
 * Names the caller's stream: a `cudaStream_t` or `CUstream` of the same card. The default, NULL, is
 * CUDA's legacy default stream. Other devices take only NULL.
 */
TG_API bool tg_set_device_stream(tg_runner *runner, void *stream, tg_error *err);

/**
 * Gives the runner the state, and the other mutable tensors, that the graph has under `name`.
 * It copies nothing, so swapping trees between runs is cheap. On failure nothing changes.
 */
TG_API bool tg_set_state(tg_runner *runner, const char *name, const tg_tree *state, tg_error *err);

/**
 * Runs the plan. A run that fails or is cancelled overwrites no state, and touches a cache only at
 * the positions it was given.
 */
TG_API bool tg_run(tg_runner *runner, tg_error *err);

/**
 * An output of the last run, if that succeeded. It is row-major, and valid until the runner is run,
 * reserved or freed.
 */
TG_API tg_view tg_get_output(const tg_runner *runner, const char *name, tg_error *err);
TG_API tg_view tg_get_output_at(const tg_runner *runner, int index, tg_error *err);

/**
 * Makes the run in progress, or else the next one, end with TG_ERROR_CANCELLED before its next
 * step. Safe from any thread and from a signal handler.
 */
TG_API void tg_runner_cancel(tg_runner *runner);

/** One step of a plan: a node, or several fused. */
typedef struct tg_profile_entry {
    const char *name;   /**< the node's name */
    const char *ops;    /**< such as "project+project+silu+mul" */
    const char *kernel; /**< what ran it */
    int64_t calls;
    double seconds; /**< over all calls */
    void *reserved[4];
} tg_profile_entry;

/** The steps in the order they run, valid as long as the runner. Times are 0 without `profile`. */
TG_API const tg_profile_entry *tg_runner_profile(const tg_runner *runner, size_t *count);

/**
 * Computes `var` now, on the CPU, into a constant tensor. It must not depend on an input or on
 * declared state. The trace is unchanged and no state is assigned.
 */
TG_API tg_tensor *tg_eval(tg_arena *arena, tg_var var, tg_error *err);
/** A copy of `tree` in which every Var has been computed, all in one run. */
TG_API tg_tree *tg_eval_tree(tg_arena *arena, const tg_tree *tree, tg_error *err);

TG_END_DECLS
#endif
