/* Pipelines: named stages that become one graph. docs/pipelines.md lists the types of stage. */
#ifndef TGRAPH_PIPELINE_H
#define TGRAPH_PIPELINE_H

#include "graph.h"

TG_BEGIN_DECLS

/** It copies what it is given. Several threads may read one while none changes it. */
typedef struct tg_pipeline tg_pipeline;

/** Holds `text` or `numbers` if one of them is set, and else `number`. A flag is 0 or 1. */
typedef struct tg_stage_option {
    const char *name;
    double number;
    const char *text;
    const double *numbers;
    int count; /**< of `numbers` */
    void *reserved[2];
} tg_stage_option;

/** Its name is its own in the pipeline, and has no dots. */
typedef struct tg_stage {
    const char *name;
    const char *type;               /**< "source", "model", "sink", or a block such as "resize" */
    const char *const *inputs;      /**< each "stage" or "stage.N"; the list ends with NULL */
    const tg_stage_option *options; /**< the list ends with a zeroed entry */
    void *reserved[4];
} tg_stage;

/**
 * A stage on the host. It is called once in each run, on the thread that runs, and writes every
 * element of `outputs`. The views are row-major and valid only during the call. False fails the
 * run, with `*err` or else TG_ERROR_CANCELLED.
 */
typedef bool tg_callback(void *context, const tg_view *inputs, int input_count,
                         const tg_view *outputs, int output_count, tg_error *err);

/** What stages refer to by name. It has at most one of `path`, `graph`, `labels` and `callback`. */
typedef struct tg_resource {
    const char *name;
    /** Of a graph file, an ONNX file, or labels: one on each line, or a list in a `.json` file. */
    const char *path;
    const tg_graph *graph;
    const char *const *labels; /**< the list ends with NULL */
    tg_callback *callback;
    void *context; /**< the callback's; it must outlive every run */
    void *reserved[4];
} tg_resource;

/** As arguments: `TG_NAMES("best.0", "best.1")`, `TG_OPTIONS({"k", 5})`, and so on. */
#ifdef __cplusplus
#define TG_NAMES(...) (std::initializer_list<const char *>{__VA_ARGS__, NULL}.begin())
#define TG_OPTIONS(...) (std::initializer_list<tg_stage_option>{__VA_ARGS__, {}}.begin())
#define TG_RESOURCES(...) (std::initializer_list<tg_resource>{__VA_ARGS__, {}}.begin())
#else
#define TG_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define TG_OPTIONS(...) ((const tg_stage_option[]){__VA_ARGS__, {0}})
#define TG_RESOURCES(...) ((const tg_resource[]){__VA_ARGS__, {0}})
#endif

typedef struct tg_pipeline_options {
    tg_allocator allocator; /**< its graph, and the models that it loads, use it too */
    /**
     * These replace a file's resources, and one that the file never names is an error. Their paths
     * start from the current folder. The list ends with a zeroed entry.
     */
    const tg_resource *resources;
    void *reserved[4];
} tg_pipeline_options;

/** One with no stages yet. */
TG_API tg_pipeline *tg_pipeline_new(const tg_pipeline_options *options, tg_error *err);
/** A copy that can be changed by itself. Free both. */
TG_API tg_pipeline *tg_pipeline_clone(const tg_pipeline *pipeline, tg_error *err);
/** The graphs that were made of it stay usable. */
TG_API void tg_pipeline_free(tg_pipeline *pipeline);

/** Stages may come in any order, so `tg_pipeline_check` is what finds their mistakes. */
TG_API bool tg_pipeline_add_stage(tg_pipeline *pipeline, const tg_stage *stage, tg_error *err);
/** Adds a resource, or replaces the one of that name. */
TG_API bool tg_pipeline_set_resource(tg_pipeline *pipeline, const tg_resource *resource,
                                     tg_error *err);

/** Reads a JSON file, whose paths start from its own folder. It opens no resource yet. */
TG_API tg_pipeline *tg_pipeline_load(const char *path, const tg_pipeline_options *options,
                                     tg_error *err);
/** Writes JSON, as safely as `tg_save`. A graph or callback is left for the loader to supply. */
TG_API bool tg_pipeline_save(const tg_pipeline *pipeline, const char *path, tg_error *err);

/* Stages and resources in turn; NULL past the last. Each is valid until the pipeline changes. */

TG_API const tg_stage *tg_pipeline_stage_at(const tg_pipeline *pipeline, int index);
/** Its path is absolute. */
TG_API const tg_resource *tg_pipeline_resource_at(const tg_pipeline *pipeline, int index);

/** Whether the stages and their order, and the resources, are the same. Files are not read. */
TG_API bool tg_pipeline_equal(const tg_pipeline *a, const tg_pipeline *b);

/**
 * Opens the resources and traces every stage into one graph. Sources are its inputs and sinks its
 * outputs, named "stage", or "stage.N" if there are several. A sink's labels are the metadata
 * "`stage`.labels". A model's weights, state and remaining symbols get "`stage`." before their
 * names. The error lists as many problems as it can hold, one on each line.
 */
TG_API tg_graph *tg_pipeline_graph(const tg_pipeline *pipeline, tg_error *err);

typedef struct tg_problem {
    const char *stage; /**< its name; "" for the pipeline as a whole */
    tg_code code;
    const char *message;
    void *reserved[2];
} tg_problem;

typedef struct tg_stage_outputs {
    /** Each tensor's fact and consumers. A consumer's `node` is the index of a stage. */
    const tg_node_output *tensors;
    int count; /**< 0 for a sink, and for a stage that a problem kept from being traced */
    void *reserved[2];
} tg_stage_outputs;

typedef struct tg_pipeline_report {
    const tg_problem *problems; /**< in the order of their stages */
    int problem_count;
    const tg_stage_outputs *stages; /**< by index */
    int stage_count;
    const tg_graph *graph; /**< NULL if there are problems; clone it to keep it */
    void *reserved[4];
} tg_pipeline_report;

/**
 * As `tg_pipeline_graph`, but tells all that it finds, in a report that `arena` owns. Problems
 * are no error here, and what only follows from one is not listed.
 */
TG_API const tg_pipeline_report *tg_pipeline_check(tg_arena *arena, const tg_pipeline *pipeline,
                                                   tg_error *err);

TG_END_DECLS
#endif
