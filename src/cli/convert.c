#include "save.h"
#include "system.h"

static void rewrite_pipeline(request *job) {
    if (job->inputs.count || job->sizes->symbol || job->weights || job->pattern || job->dtype)
        tg_fail(job->err, TG_ERROR_ARGUMENT,
                "only --resource applies to writing a pipeline's JSON");
    const tg_pipeline *pipeline = read_pipeline(job);
    make_folders(job, folder_of(job, job->destination));
    hold_interrupts();
    tg_pipeline_save(pipeline, job->destination, job->err);
    release_interrupts();
}

void convert_command(request *job) {
    if (has_suffix(job->destination, ".json") && kind_of_file(job->path) == FILE_PIPELINE) {
        rewrite_pipeline(job);
        return;
    }
    model opened = open_and_fix(job);
    if (opened.graph && (job->pattern || job->dtype))
        tg_fail(job->err, TG_ERROR_ARGUMENT,
                "--select and --dtype apply to trees, and %s has a graph: add --weights",
                job->path);
    if (job->pattern)
        opened.tree = tg_tree_filter(job->arena, opened.tree, job->pattern, job->err);
    if (job->dtype)
        opened.tree = tg_tree_cast(job->arena, opened.tree, NULL, job->dtype, job->err);
    prepare_destination(job, &opened);
    save_model(job, &opened, false);
}
