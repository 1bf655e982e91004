/* Opening any file that the library reads. */
#ifndef CLI_MODEL_H
#define CLI_MODEL_H

#include "request.h"

typedef enum file_kind { FILE_TREE, FILE_NPY, FILE_ONNX, FILE_GRAPH, FILE_PIPELINE } file_kind;

/* It has a tree or a graph. */
typedef struct model {
    file_kind kind;
    tg_tree *tree;
    const tg_graph *graph;
    const tg_pipeline *pipeline;
    const tg_pipeline_report *stages;
    const tg_onnx_sample *samples; /* what each --input holds */
    double seconds;                /* that opening took, apart from reading the inputs */
} model;

/* Opens the request's file, which must have a graph, and reads its inputs. */
model open_graph(request *job);
/* For commands that run nothing: it applies --size and --weights. */
model open_and_fix(request *job);

file_kind kind_of_file(const char *path);
/* Reads the request's file as a pipeline, and opens none of its resources. */
const tg_pipeline *read_pipeline(request *job);

/* Has the arena free `graph`, which may be NULL. */
const tg_graph *keep_graph(request *job, tg_graph *graph);

tg_summary summarize_weights(request *job, const tg_graph *graph);

/* Makes `err` the request's error, unless it says that something was not found. */
void pass_on_unless_absent(request *job, const tg_error *err);

#endif
