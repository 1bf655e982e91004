#include "engine.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <inttypes.h>
#include <string.h>

enum { SHOWN_VALUES = 6 };

typedef struct result {
    const char *name;
    tg_view values;
    const tg_metadata *labels;
    file_identity file; /* once it is written */
} result;

static bool is_taken(const result *results, int count, const char *path) {
    const file_identity file = identify_file(path);
    for (int i = 0; file.path && i < count; i++)
        if (is_same_file(results[i].file, file))
            return true;
    return false;
}

static void write_result(request *job, result *results, int count, int index, bool may_rename) {
    result *own = &results[index];
    const char *stem = plain_file_name(job, own->name);
    const char *path = join_path(job, job->destination, text_of(job, "%s.npy", stem));
    const bool keeps_name = !strcmp(stem, own->name) && !is_taken(results, count, path);
    if (!keeps_name && !may_rename)
        return;
    /* The output's own number is nearly always free. */
    for (int number = index; !job->err->code && is_taken(results, count, path); number++)
        path = join_path(job, job->destination, text_of(job, "%s~%d.npy", stem, number));
    if (tg_save_npy(own->values, path, job->err) && !keeps_name)
        say("the output \"%.300s\" is in %s", own->name, path);
    own->file = identify_file(path);
}

/* Outputs that can have their own names go first, so that no other takes one. */
static void write_results(request *job, result *results, int count) {
    hold_interrupts();
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < count && !job->err->code; i++)
            if (!results[i].file.path)
                write_result(job, results, count, i, pass);
    release_interrupts();
}

/* A pipeline's sink gives the outputs "sink" or "sink.N", and may have labels for its integers. */
static const tg_metadata *labels_of(request *job, const tg_graph *graph, const result *own) {
    if (tg_dtype_is_float(own->values.dtype))
        return NULL;
    const tg_metadata *labels = tg_graph_metadata(graph, text_of(job, "%s.labels", own->name));
    const char *dot = strrchr(own->name, '.');
    if (labels || !dot)
        return labels;
    return tg_graph_metadata(graph, text_of(job, "%.*s.labels", (int)(dot - own->name), own->name));
}

static const char *label_at(const result *own, int64_t index) {
    const double value = tg_view_get(own->values, index);
    return own->labels && value >= 0 && value < own->labels->count ? own->labels->values[(int)value]
                                                                   : NULL;
}

static void print_result(request *job, const result *own) {
    const int64_t count = tg_view_count(own->values);
    const char *first = "";
    for (int64_t i = 0; i < count && i < SHOWN_VALUES; i++) {
        first = text_of(job, "%s %s", first, element_text(job, own->values, i));
        if (label_at(own, i))
            first = text_of(job, "%s (%s)", first, label_at(own, i));
    }
    print_line(job, "%s: %s%s%s", own->name, view_text(job, own->values), first,
               count > SHOWN_VALUES ? " ..." : "");
    if (count <= SHOWN_VALUES)
        return;
    const statistics found = statistics_of(own->values);
    print_line(job, "  min %.7g, max %.7g, mean %.7g%s", found.least, found.most, found.mean,
               found.nans ? text_of(job, ", %" PRId64 " NaN", found.nans) : "");
}

static json_t *result_json(request *job, const result *own) {
    const statistics found = statistics_of(own->values);
    json_t *entry =
        json_pack("{so ss so so so so sI}", "name", text_json(own->name), "dtype",
                  tg_dtype_name(own->values.dtype), "shape", shape_json(job, own->values), "min",
                  real_json(found.least), "max", real_json(found.most), "mean",
                  real_json(found.mean), "nans", (json_int_t)found.nans);
    if (own->file.path)
        set_json(job, entry, "file", text_json(own->file.path));
    json_t *labels = own->labels ? json_array() : NULL;
    for (int64_t i = 0; labels && i < tg_view_count(own->values); i++)
        append_json(job, labels, label_at(own, i) ? text_json(label_at(own, i)) : json_null());
    if (own->labels)
        set_json(job, entry, "labels", labels);
    return entry;
}

void run_command(request *job) {
    const model opened = open_graph(job);
    const feed given = make_feed(job, &opened, false);
    const engine on = open_engine(job, job->target);
    tg_runner *runner = start_runner(job, job->arena, &on, opened.graph, &given, NULL);
    if (job->destination)
        make_folders(job, job->destination);
    const int count = tg_graph_output_count(opened.graph);
    result *results = tg_arena_alloc(job->arena, (size_t)count * sizeof *results, job->err);
    if (!tg_run(runner, job->err))
        return;
    for (int i = 0; i < count; i++) {
        results[i] = (result){tg_graph_output_at(opened.graph, i)->name,
                              tg_get_output_at(runner, i, job->err)};
        results[i].labels = labels_of(job, opened.graph, &results[i]);
    }
    if (job->destination)
        write_results(job, results, count);
    if (job->json) {
        json_t *list = json_array();
        for (int i = 0; i < count; i++)
            append_json(job, list, result_json(job, &results[i]));
        print_json(job, json_pack("{so}", "outputs", list));
    } else if (!job->destination) {
        for (int i = 0; i < count; i++)
            print_result(job, &results[i]);
    }
}
