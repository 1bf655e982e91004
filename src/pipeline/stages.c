/* The types of stage. A new block is a function, its options and a row of `types`. */
#include "nn/common.h"
#include "ops/common.h"
#include "pipeline/pipeline.h"
#include "transform/transform.h"

#include <math.h>

static const char *port_name(const tgi_stage_call *call, int index, int count) {
    return tgi_pool_format(&call->trace->pool, &call->trace->error, count > 1 ? "%s.%d" : "%s",
                           call->stage->name, index);
}

static void trace_source(tgi_stage_call *call) {
    const tg_fact *facts = call->settings.outputs.items;
    if (call->settings.callback)
        tgi_trace_callback(call);
    for (int i = 0; !call->settings.callback && i < call->output_count; i++)
        call->outputs[i] = tg_input(call->trace, port_name(call, i, call->output_count),
                                    facts[i].dtype, facts[i].shape);
}

static void trace_sink(tgi_stage_call *call) {
    if (call->settings.callback)
        tgi_trace_callback(call);
    for (int i = 0; !call->settings.callback && i < call->input_count; i++)
        tg_output(call->trace, port_name(call, i, call->input_count), call->inputs[i]);
}

static void trace_model(tgi_stage_call *call) {
    const tg_graph *graph = call->settings.graph->graph;
    tg_var *inputs = tgi_new_vars(call->trace, tg_graph_input_count(graph));
    for (int i = 0; inputs && i < call->input_count; i++)
        inputs[i] = call->inputs[i];
    tgi_call_under(call->trace, call->stage->name, graph, inputs, tg_graph_input_count(graph),
                   call->outputs, call->output_count);
}

static void trace_resize(tgi_stage_call *call) {
    call->settings.resize.filter = (tg_resize_filter)call->settings.choice;
    *call->outputs = tg_resize(*call->inputs, &call->settings.resize);
}

static void trace_crop(tgi_stage_call *call) {
    *call->outputs = tg_crop(*call->inputs, &call->settings.resize.crop);
}

static void trace_normalize(tgi_stage_call *call) {
    const tg_stage_option *mean = &call->settings.mean, *deviation = &call->settings.deviation;
    tg_picture_options *how = &call->settings.picture;
    how->mean = mean->numbers;
    how->deviation = deviation->numbers;
    how->count = (int)tgi_max(mean->count, deviation->count);
    if (mean->count && deviation->count && mean->count != deviation->count)
        tg_trace_fail(call->trace, TG_ERROR_ARGUMENT, "normalize",
                      "it needs as many means as deviations");
    else
        *call->outputs = tg_normalize_picture(*call->inputs, how);
}

static void trace_resample(tgi_stage_call *call) {
    *call->outputs = tg_resample(*call->inputs, call->settings.rate, call->settings.new_rate);
}

static void trace_stft(tgi_stage_call *call) {
    const tg_spectrum spectrum = tg_stft(*call->inputs, &call->settings.mel.stft);
    call->outputs[0] = spectrum.real;
    call->outputs[1] = spectrum.imaginary;
}

static void trace_log_mel(tgi_stage_call *call) {
    *call->outputs = tg_log_mel(*call->inputs, &call->settings.mel);
}

static int axis_or(const tgi_stage_call *call, int usual) {
    return tgi_stage_option(call->stage, "axis") ? (int)call->settings.axis : usual;
}

static void trace_softmax(tgi_stage_call *call) {
    *call->outputs = tg_softmax(*call->inputs, axis_or(call, -1));
}

static void trace_top_k(tgi_stage_call *call) {
    const tg_ranked best = tg_top_k(*call->inputs, call->settings.k, axis_or(call, -1));
    call->outputs[0] = best.values;
    call->outputs[1] = best.indices;
    call->classes = tg_var_dim(*call->inputs, axis_or(call, -1));
}

static void trace_l2_normalize(tgi_stage_call *call) {
    const tg_var x = tgi_widen(*call->inputs);
    const tg_var length = tg_sqrt(tg_sum(tg_square(x), TG_KEEP_AXES(axis_or(call, -1))));
    *call->outputs = tg_div(x, tg_maximum(length, tg_number(1e-12)));
}

/* The mask has the leading axes of `x`, and is not 0 where an element counts. */
static void trace_pool(tgi_stage_call *call) {
    enum { MEAN, MAX, FIRST };
    const int axis = axis_or(call, 1);
    int mode = call->settings.choice;
    tg_var x = tgi_widen(call->inputs[0]);
    tg_var count = tg_dim_to_var(call->trace, tg_var_dim(x, axis));
    /* A bad axis has failed the count, and must not become a rank. */
    if (call->input_count > 1 && tgi_var_fact(count)) {
        tg_shape shape = tg_var_shape(x);
        shape.rank = axis + 1 + (axis < 0 ? shape.rank : 0);
        tg_var mask =
            tg_cast(tgi_require_shape("pool", "the mask", call->inputs[1], shape), TG_BOOL);
        if (mode == FIRST) {
            mask = tg_and(mask, tg_equal(tg_cumsum(tg_cast(mask, TG_I32), -1), tg_number(1)));
            mode = MEAN;
        }
        mask = tgi_append_axes(mask, tg_var_rank(x) - shape.rank);
        x = tg_where(mask, x, tg_number(mode == MAX ? -INFINITY : 0));
        count = tg_maximum(tg_sum(mask, TG_AXES(axis)), tg_number(1));
    }
    *call->outputs = mode == FIRST ? tg_index(x, axis, 0)
                     : mode == MAX ? tg_max(x, TG_AXES(axis))
                                   : tg_div(tg_sum(x, TG_AXES(axis)), count);
}

#define OPTIONAL(name, kind, field)                                                                \
    { name, TGI_OPTION_##kind, false, offsetof(tgi_settings, field) }
#define REQUIRED(name, kind, field)                                                                \
    { name, TGI_OPTION_##kind, true, offsetof(tgi_settings, field) }
#define CHOICE(name, choices)                                                                      \
    { name, TGI_OPTION_CHOICE, false, offsetof(tgi_settings, choice), choices }
#define ALL(options) options, TGI_COUNT(options)

/* clang-format off */
static const tgi_option_spec source[] = {
    REQUIRED("outputs", FACTS, outputs), OPTIONAL("callback", CALLBACK, callback)};
static const tgi_option_spec callback[] = {
    REQUIRED("outputs", FACTS, outputs), REQUIRED("callback", CALLBACK, callback)};
static const tgi_option_spec sink[] = {
    OPTIONAL("labels", LABELS, labels), OPTIONAL("callback", CALLBACK, callback)};
static const tgi_option_spec model[] = {REQUIRED("graph", GRAPH, graph)};
static const tgi_option_spec resize[] = {
    OPTIONAL("size", PAIR, resize.size), OPTIONAL("shorter", COUNT, resize.shorter),
    CHOICE("filter", "bilinear, bicubic"), OPTIONAL("crop", PAIR, resize.crop.size),
    OPTIONAL("round_down", FLAG, resize.crop.round_down)};
static const tgi_option_spec crop[] = {
    REQUIRED("size", PAIR, resize.crop.size), OPTIONAL("round_down", FLAG, resize.crop.round_down)};
static const tgi_option_spec normalize[] = {
    OPTIONAL("mean", NUMBERS, mean), OPTIONAL("deviation", NUMBERS, deviation),
    OPTIONAL("scale", POSITIVE, picture.scale),
    OPTIONAL("channels_last", FLAG, picture.channels_last)};
static const tgi_option_spec resample[] = {
    REQUIRED("rate", COUNT, rate), REQUIRED("new_rate", COUNT, new_rate)};
enum { STFT_OPTIONS = 5 };
static const tgi_option_spec spectrum[] = {
    OPTIONAL("size", COUNT, mel.stft.size), OPTIONAL("hop", COUNT, mel.stft.hop),
    OPTIONAL("window", COUNT, mel.stft.window), OPTIONAL("uncentered", FLAG, mel.stft.uncentered),
    OPTIONAL("drop_last", FLAG, mel.stft.drop_last),
    [STFT_OPTIONS] = OPTIONAL("bands", COUNT, mel.bands), OPTIONAL("rate", POSITIVE, mel.rate),
    OPTIONAL("low", REAL, mel.low), OPTIONAL("high", POSITIVE, mel.high),
    OPTIONAL("floor", POSITIVE, mel.floor), OPTIONAL("htk", FLAG, mel.htk),
    OPTIONAL("natural_log", FLAG, mel.natural_log)};
static const tgi_option_spec along_axis[] = {OPTIONAL("axis", AXIS, axis)};
static const tgi_option_spec top_k[] = {REQUIRED("k", COUNT, k), OPTIONAL("axis", AXIS, axis)};
static const tgi_option_spec pool[] = {
    CHOICE("mode", "mean, max, first"), OPTIONAL("axis", AXIS, axis)};

static const tgi_stage_type types[] = {
    /* name          trace               options                  inputs  outputs */
    {"source",       trace_source,       ALL(source),             0,  0,  -1},
    {"model",        trace_model,        ALL(model),              0, -1,  -1},
    {"sink",         trace_sink,         ALL(sink),               1, -1,   0},
    {"callback",     tgi_trace_callback, ALL(callback),           1, -1,  -1},
    {"resize",       trace_resize,       ALL(resize),             1,  1,   1},
    {"crop",         trace_crop,         ALL(crop),               1,  1,   1},
    {"normalize",    trace_normalize,    ALL(normalize),          1,  1,   1},
    {"resample",     trace_resample,     ALL(resample),           1,  1,   1},
    {"stft",         trace_stft,         spectrum, STFT_OPTIONS,  1,  1,   2},
    {"log_mel",      trace_log_mel,      ALL(spectrum),           1,  1,   1},
    {"softmax",      trace_softmax,      ALL(along_axis),         1,  1,   1},
    {"top_k",        trace_top_k,        ALL(top_k),              1,  1,   2},
    {"pool",         trace_pool,         ALL(pool),               1,  2,   1},
    {"l2_normalize", trace_l2_normalize, ALL(along_axis),         1,  1,   1},
};
/* clang-format on */

const tgi_stage_type *tgi_stage_type_find(const char *name, tg_error *err) {
    for (size_t i = 0; i < TGI_COUNT(types); i++)
        if (!strcmp(types[i].name, name))
            return &types[i];
    char known[200];
    tgi_writer writer = tgi_writer_on(known, sizeof known);
    for (size_t i = 0; i < TGI_COUNT(types); i++)
        tgi_write(&writer, "%s%s", i ? ", " : "", types[i].name);
    tg_fail(err, TG_ERROR_NOT_FOUND, "there is no type \"%s\"; there are %s", name, known);
    return NULL;
}
