/* The inside of a pipeline, and the types of its stages. */
#ifndef TGI_PIPELINE_PIPELINE_H
#define TGI_PIPELINE_PIPELINE_H

#include "base/json.h"
#include "base/table.h"

#include <tgraph/pipeline.h>
#include <tgraph/signal.h>

enum { TGI_MOST_OPTIONS = 32, TGI_LARGEST_PIPELINE_FILE = 16 << 20 };

struct tg_pipeline {
    tgi_pool pool;
    TGI_ARRAY(tg_stage) stages; /* whose lists are never NULL */
    TGI_ARRAY(tg_resource) resources;
    tgi_table stage_names, resource_names;
};

/* The index of the first stage called the `length` bytes at `name`, or of a resource; else -1. */
int tgi_stage_index(const tg_pipeline *pipeline, const char *name, size_t length);
int tgi_resource_index(const tg_pipeline *pipeline, const char *name);

/* `pipeline` or, if `err` is set, NULL after freeing it. */
tg_pipeline *tgi_pipeline_unless_failed(tg_pipeline *pipeline, const tg_error *err);

/* Of a list that ends with NULL, or is NULL. */
int tgi_name_count(const char *const *names);
/* NULL if the stage has none of that name. */
const tg_stage_option *tgi_stage_option(const tg_stage *stage, const char *name);

/* NULL unless `list` is an array of strings, or one string. */
const char **tgi_read_names(tgi_pool *pool, const tgi_json *list, tg_error *err);
/* Gives `resource` what its file holds: a graph for the caller to free, or labels in `pool`. */
bool tgi_resource_open(tgi_pool *pool, tg_resource *resource, bool as_graph, tg_error *err);

typedef enum tgi_option_kind {
    /* `int64_t` */
    TGI_OPTION_COUNT, /* 1 or more */
    TGI_OPTION_AXIS,
    TGI_OPTION_PAIR, /* two counts, which one number may stand for */
    /* `double` */
    TGI_OPTION_REAL,
    TGI_OPTION_POSITIVE,
    TGI_OPTION_FLAG,    /* `bool` */
    TGI_OPTION_NUMBERS, /* `tg_stage_option` */
    TGI_OPTION_CHOICE,  /* `int` */
    TGI_OPTION_FACTS,   /* `tgi_facts` */
    /* `const tg_resource *` */
    TGI_OPTION_GRAPH,
    TGI_OPTION_LABELS,
    TGI_OPTION_CALLBACK,
} tgi_option_kind;

typedef struct tgi_option_spec {
    const char *name;
    uint8_t kind;
    bool is_required;
    uint16_t offset;     /* in `tgi_settings` */
    const char *choices; /* such as "mean, max" */
} tgi_option_spec;

enum { TGI_MOST_DECLARED = TG_MAX_RANK };

typedef struct tgi_facts {
    const tg_fact *items;
    int count;
} tgi_facts;

/* What a stage's options say. They start as zeros. */
typedef struct tgi_settings {
    const tg_resource *graph, *labels, *callback;
    tgi_facts outputs;
    int64_t axis, k, rate, new_rate;
    int choice;
    tg_stage_option mean, deviation;
    tg_picture_options picture;
    tg_resize_options resize;
    tg_mel_options mel;
} tgi_settings;

/* A stage that is being traced. */
typedef struct tgi_stage_call {
    tg_trace *trace;
    const tg_stage *stage;
    tgi_settings settings;
    tg_var *inputs, *outputs;
    int input_count, output_count;
    tg_dim classes; /* how many things its outputs choose from, if they do */
} tgi_stage_call;

typedef struct tgi_stage_type {
    const char *name;
    void (*trace)(tgi_stage_call *call);
    const tgi_option_spec *options;
    int16_t option_count;
    int16_t least_inputs, most_inputs; /* the most is -1 for any number */
    int16_t output_count;              /* -1 if the options tell */
} tgi_stage_type;

/* NULL, with an error that lists the types, if there is none called `name`. */
const tgi_stage_type *tgi_stage_type_find(const char *name, tg_error *err);
const tgi_option_spec *tgi_option_find(const tgi_stage_type *type, const char *name, tg_error *err);
/* For all kinds but resources, of which it only checks that `option` is text. */
bool tgi_option_read(tgi_stage_call *call, const tgi_option_spec *spec,
                     const tg_stage_option *option, tg_error *err);

/* Has each run call the stage's callback. */
void tgi_trace_callback(tgi_stage_call *call);

#endif
