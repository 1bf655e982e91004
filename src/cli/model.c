#include "model.h"

#include "inputs.h"
#include "system.h"
#include "text.h"

#include <string.h>

static void free_graph(void *graph) {
    tg_graph_free(graph);
}

const tg_graph *keep_graph(request *job, tg_graph *graph) {
    return graph && tg_arena_defer(job->arena, free_graph, graph, job->err) ? graph : NULL;
}

static bool is_index_of_shards(const char *path, const char *head) {
    return has_suffix(path, ".json") &&
           (has_suffix(path, ".index.json") || strstr(head, "\"weight_map\""));
}

/* The contents decide where they can. Else the name does, so that the error suits the file. */
file_kind kind_of_file(const char *path) {
    char head[4096] = {0};
    FILE *file = is_regular_file(path) ? open_file(path) : NULL;
    if (!file)
        return FILE_TREE;
    (void)!fread(head, 1, sizeof head - 1, file);
    fclose(file);
    if (tg_is_graph_file(path))
        return FILE_GRAPH;
    if (!strncmp(head, "GGUF", 4) || !memcmp(head + 4, "\0\0\0\0{", 5) ||
        is_index_of_shards(path, head))
        return FILE_TREE;
    if (!strncmp(head, "\x93NUMPY", 6) || has_suffix(path, ".npy") || has_suffix(path, ".npz"))
        return FILE_NPY;
    /* Writers of ONNX start with the key of the field ir_version. */
    if (has_suffix(path, ".onnx") || (head[0] == 8 && head[1] && head[2]))
        return FILE_ONNX;
    return has_suffix(path, ".json") ? FILE_PIPELINE : FILE_TREE;
}

static const tg_onnx_sample *read_samples(request *job) {
    tg_onnx_sample *samples =
        tg_arena_alloc(job->arena, (size_t)job->inputs.count * sizeof *samples, job->err);
    for (int i = 0; i < job->inputs.count && !job->err->code; i++) {
        const setting input = job->inputs.items[i];
        const tg_tensor *values = tg_load_npy(job->arena, input.value, job->err);
        samples[i] = (tg_onnx_sample){input.name, tg_tensor_view(values, job->err)};
        explain_error(job, "the input \"%s\": ", input.name);
    }
    return samples;
}

static tg_tree *open_npy(request *job) {
    tg_tensor *values = tg_load_npy(job->arena, job->path, job->err);
    tg_tree *tree = tg_record(job->arena, job->err);
    tg_tree_set(tree, "array", tg_parameter(job->arena, values, job->err), job->err);
    return tree;
}

static void free_pipeline(void *pipeline) {
    tg_pipeline_free(pipeline);
}

const tg_pipeline *read_pipeline(request *job) {
    const setting_list *given = &job->resources;
    tg_resource *resources =
        tg_arena_alloc(job->arena, ((size_t)given->count + 1) * sizeof *resources, job->err);
    for (int i = 0; resources && i < given->count; i++)
        resources[i] = (tg_resource){given->items[i].name, given->items[i].value};
    tg_pipeline *pipeline =
        tg_pipeline_load(job->path, &(tg_pipeline_options){.resources = resources}, job->err);
    return tg_arena_defer(job->arena, free_pipeline, pipeline, job->err) ? pipeline : NULL;
}

static void open_pipeline(request *job, model *opened) {
    opened->pipeline = read_pipeline(job);
    const tg_pipeline_report *report = tg_pipeline_check(job->arena, opened->pipeline, job->err);
    if (!report)
        return;
    opened->stages = report;
    opened->graph = report->graph;
    /* Other problems make it a broken file. */
    tg_code code = TG_ERROR_FORMAT;
    for (int i = 0; i < report->problem_count; i++) {
        const tg_problem *problem = &report->problems[i];
        if (problem->code == TG_ERROR_UNSUPPORTED || problem->code == TG_ERROR_MEMORY)
            code = problem->code;
        say("%s%s%s", problem->stage, *problem->stage ? ": " : "", problem->message);
    }
    if (report->problem_count)
        tg_fail(job->err, code, "%s has %d problem%s", job->path, report->problem_count,
                report->problem_count > 1 ? "s" : "");
}

static model open_model(request *job) {
    model opened = {.samples = read_samples(job)};
    const double start = seconds_now();
    opened.kind = kind_of_file(job->path);
    const tg_onnx_options onnx = {.samples = opened.samples, .sample_count = job->inputs.count};
    if (opened.kind == FILE_ONNX)
        opened.graph = keep_graph(job, tg_onnx_import(job->path, &onnx, job->err));
    else if (opened.kind == FILE_GRAPH)
        opened.graph = keep_graph(job, tg_graph_load(job->path, NULL, job->err));
    else if (opened.kind == FILE_PIPELINE)
        open_pipeline(job, &opened);
    else if (opened.kind == FILE_NPY)
        opened.tree = open_npy(job);
    else
        opened.tree = tg_load(job->arena, job->path, NULL, job->err);
    opened.seconds = seconds_now() - start;
    /* What a file asks of the library is no mistake on the command line. */
    if (job->err->code == TG_ERROR_ARGUMENT &&
        (opened.kind == FILE_ONNX || opened.kind == FILE_PIPELINE))
        job->err->code = TG_ERROR_FORMAT;
    if (job->resources.count && opened.kind != FILE_PIPELINE)
        tg_fail(job->err, TG_ERROR_ARGUMENT, "--resource is for pipelines, and %s is none",
                job->path);
    return opened;
}

static void require_graph(request *job, const model *opened) {
    if (!opened->graph)
        tg_fail(job->err, TG_ERROR_ARGUMENT,
                "%s holds tensors but no graph: give an ONNX file, a graph file or a pipeline",
                job->path);
}

model open_graph(request *job) {
    const model opened = open_model(job);
    require_graph(job, &opened);
    return opened;
}

model open_and_fix(request *job) {
    model opened = open_model(job);
    if (job->inputs.count || job->sizes->symbol) {
        require_graph(job, &opened);
        check_names(job, &opened);
    }
    if (job->sizes->symbol)
        opened.graph = keep_graph(job, tg_graph_fix_symbols(opened.graph, job->sizes, job->err));
    if (job->weights && opened.graph) {
        opened.tree = tg_graph_tree(job->arena, opened.graph, NULL, job->err);
        opened.graph = NULL;
    }
    return opened;
}

tg_summary summarize_weights(request *job, const tg_graph *graph) {
    tg_error err = {0};
    const tg_summary summary = tg_tree_summary(tg_graph_tree(job->arena, graph, NULL, &err), &err);
    /* A graph need not have any. */
    pass_on_unless_absent(job, &err);
    return summary;
}

void pass_on_unless_absent(request *job, const tg_error *err) {
    if (err->code && err->code != TG_ERROR_NOT_FOUND)
        tg_fail(job->err, err->code, "%s", err->message);
}
