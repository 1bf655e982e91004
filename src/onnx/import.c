/* From a model to a graph: its inputs and outputs. */
#include "onnx/importer.h"
#include "onnx/recognize.h"

/* Exporters give these to axes that have nothing in common. */
static bool is_placeholder(const char *name) {
    return !*name || *name == '?' || !strcmp(name, "None") || !strcmp(name, "-1") ||
           !strcmp(name, "unknown");
}

/* What the sample of an input that has been declared gives for `symbol`. */
static bool find_sampled_size(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)err;
    const tgi_onnx_importer *importer = context;
    tg_trace *trace = importer->trace;
    for (size_t i = 0; i < trace->inputs.count; i++) {
        const tg_shape shape = tg_var_shape(tgi_var_at(trace, trace->inputs.items[i].outlet));
        for (int axis = 0; axis < shape.rank; axis++) {
            const int index =
                tg_dim_equal(shape.dims[axis], symbol)
                    ? tgi_onnx_find_sample(importer->options, trace->inputs.items[i].name)
                    : -1;
            const tg_view *sample = index >= 0 ? &importer->options->samples[index].values : NULL;
            if (sample && sample->rank == shape.rank) {
                *range = (tgi_range){sample->shape[axis], sample->shape[axis]};
                return true;
            }
        }
    }
    return false;
}

static bool samples_break_a_guard(const tgi_onnx_importer *importer) {
    const tg_trace *trace = importer->trace;
    for (size_t i = 0; importer->options->sample_count && i < trace->guards.count; i++) {
        const tgi_guard *guard = &trace->guards.items[i];
        tgi_range a, b;
        if (guard->is_equality && !guard->is_of_body &&
            tgi_dim_evaluate(guard->a, find_sampled_size, importer, &a, NULL) &&
            tgi_dim_evaluate(guard->b, find_sampled_size, importer, &b, NULL) && a.high != b.high)
            return true;
    }
    return false;
}

/* `sampled` is the size of that axis in the input's sample, or -1. */
static tg_dim symbol_of(const tgi_onnx_importer *importer, const tgi_onnx_port *port, int axis,
                        int64_t sampled) {
    tg_trace *trace = importer->trace;
    if (sampled == 1 && importer->has_fixed_ones)
        return tg_dim_of(1);
    bool is_own = port->rank < 0 || is_placeholder(port->dims[axis].name);
    /* As in [batch, 3, size, size], which the model need not mean. */
    for (int other = 0; !is_own && other < axis; other++)
        is_own = !strcmp(port->dims[other].name, port->dims[axis].name);
    tgi_range earlier;
    if (!is_own && sampled >= 0 &&
        find_sampled_size(importer, tg_symbol(trace, port->dims[axis].name), &earlier, NULL))
        is_own = earlier.high != sampled;
    return tg_symbol(
        trace, is_own ? tgi_pool_format(&trace->pool, &trace->error, "%s.%d", port->name, axis)
                      : port->dims[axis].name);
}

static tg_fact declared_fact(const tgi_onnx_importer *importer, const tgi_onnx_port *port,
                             const tg_view *sample) {
    tg_trace *trace = importer->trace;
    const char *problem = NULL;
    tg_fact fact = {tgi_onnx_dtype(port->element_type), {.rank = port->rank}};
    if (*port->kind && strcmp(port->kind, "tensor") != 0)
        problem = port->kind;
    else if (port->element_type && !fact.dtype)
        problem = tgi_onnx_type_name(port->element_type);
    if (problem)
        tg_fail(&trace->error, TG_ERROR_UNSUPPORTED,
                "the input \"%s\" has the type %s, which is not supported", port->name, problem);
    if (sample) {
        fact.dtype = fact.dtype ? fact.dtype : sample->dtype;
        fact.shape.rank = port->rank < 0 ? sample->rank : port->rank;
    }
    if (!fact.dtype || fact.shape.rank < 0)
        tg_fail(&trace->error, TG_ERROR_UNSUPPORTED,
                "the model leaves the %s of the input \"%s\" open: give a sample",
                fact.dtype ? "rank" : "type", port->name);
    if (fact.shape.rank > TG_MAX_RANK)
        tg_fail(&trace->error, TG_ERROR_UNSUPPORTED, "the rank of the input \"%s\" is over %d",
                port->name, TG_MAX_RANK);
    for (int axis = 0; tgi_trace_ok(trace) && axis < fact.shape.rank; axis++)
        fact.shape.dims[axis] =
            port->rank >= 0 && port->dims[axis].size >= 0
                ? tg_dim_of(port->dims[axis].size)
                : symbol_of(importer, port, axis,
                            sample && axis < sample->rank ? sample->shape[axis] : -1);
    return fact;
}

/* The input stays, so that the graph has the model's ports, but only to be checked. */
static tg_var fix(tg_var input, const char *name, tg_view sample) {
    tg_trace *trace = input.trace;
    const tg_var constant = tg_constant(trace, sample);
    const tg_dim differences = tg_dim_from_var(tg_sum(tg_not_equal(input, constant), TG_ALL_AXES));
    const char *origin = tgi_pool_format(
        &trace->pool, &trace->error,
        "the input \"%s\" differs from the sample that it was fixed to, which", name);
    if (!origin)
        return tgi_failed_var(trace);
    tgi_trace_add_guard(trace, (tgi_guard){differences, tg_dim_of(0), true, origin});
    const tgi_record *record = tgi_var_record(constant);
    tgi_var_record(input)->binding =
        tgi_tensor_retain(record->binding ? record->binding : tgi_var_fact(constant)->constant);
    return constant;
}

static tg_var declare_input(const tgi_onnx_importer *importer, const tgi_onnx_port *port) {
    tg_trace *trace = importer->trace;
    const int index = tgi_onnx_find_sample(importer->options, port->name);
    const tg_view *sample = index >= 0 ? &importer->options->samples[index].values : NULL;
    tg_fact fact = declared_fact(importer, port, sample);
    if (!sample || !(importer->is_fixed[index] || importer->has_fixed_sizes))
        return tg_input(trace, port->name, fact.dtype, fact.shape);
    if (tgi_trace_ok(trace) && !tgi_fact_admits(&fact, sample))
        tg_fail(&trace->error, TG_ERROR_SHAPE, "the input \"%s\" must be %s, but its sample is %s",
                port->name, tgi_fact_name(&fact).text, tgi_view_name(sample).text);
    fact = tgi_fact_of(sample);
    const tg_var input = tg_input(trace, port->name, fact.dtype, fact.shape);
    return importer->is_fixed[index] ? fix(input, port->name, *sample) : input;
}

static bool is_stored(const tgi_onnx_graph *graph, const tgi_table *stored, const char *name) {
    const uint64_t hash = tgi_hash_string(0, name);
    for (size_t probe = 0, i = 0; tgi_table_next(stored, hash, &probe, &i);)
        if (!strcmp(graph->initializers[i].name, name))
            return true;
    return false;
}

/* Older files list each initializer as an input too. */
static void declare_inputs(const tgi_onnx_importer *importer, tg_var *inputs) {
    tg_trace *trace = importer->trace;
    const tgi_onnx_graph *graph = &importer->model->graph;
    tgi_table stored = {0};
    for (int i = 0; i < graph->initializer_count; i++) {
        const char *name = graph->initializers[i].name;
        /* Equal keys would make the table slow. */
        if (!is_stored(graph, &stored, name))
            tgi_table_add(&stored, &trace->allocator, tgi_hash_string(0, name), (size_t)i,
                          &trace->error);
    }
    for (int i = 0; tgi_trace_ok(trace) && i < graph->input_count; i++)
        if (!is_stored(graph, &stored, graph->inputs[i].name))
            inputs[i] = declare_input(importer, &graph->inputs[i]);
    tgi_table_free(&stored, &trace->allocator);
}

static void trace_model(tgi_onnx_importer *importer) {
    tg_trace *trace = importer->trace;
    const tgi_onnx_graph *graph = &importer->model->graph;
    tg_var *inputs = tgi_trace_alloc(trace, (size_t)graph->input_count, sizeof *inputs);
    tg_var *outputs = tgi_trace_alloc(trace, (size_t)graph->output_count, sizeof *outputs);
    if (!outputs)
        return;
    declare_inputs(importer, inputs);
    tgi_onnx_lower_graph((tgi_onnx_scope){importer, graph, .opset = importer->model->opset}, inputs,
                         outputs);
    for (int i = 0; i < graph->output_count; i++) {
        const tgi_onnx_port *port = &graph->outputs[i];
        if (tg_is_none(outputs[i]) || (*port->kind && strcmp(port->kind, "tensor") != 0))
            tg_fail(&trace->error, TG_ERROR_UNSUPPORTED,
                    "the output \"%s\" has the type %s, which is not supported", port->name,
                    *port->kind ? port->kind : "optional");
        tg_output(trace, port->name, outputs[i]);
    }
    tgi_onnx_name_weights(importer);
    /* Only an axis that is known to be 1 broadcasts. */
    if (tgi_trace_ok(trace) && !importer->has_fixed_ones && samples_break_a_guard(importer))
        importer->tries_again = importer->has_fixed_ones = true;
}

static tg_graph *import(const tgi_onnx_model *model, const tg_onnx_options *options,
                        tg_error *err) {
    const tg_allocator *allocator = &options->allocator;
    tgi_onnx_importer importer = {model, options};
    importer.is_fixed = tgi_alloc(allocator, (size_t)options->sample_count, sizeof(bool), err);
    importer.tries_again = importer.is_fixed && tgi_onnx_survey(&importer, err);
    tg_graph *graph = NULL;
    while (importer.tries_again) {
        importer.tries_again = false;
        importer.origins.count = 0;
        importer.embedding = tg_none();
        importer.trace = tgi_trace_new(allocator, NULL, err);
        if (!importer.trace)
            break;
        trace_model(&importer);
        if (importer.tries_again)
            tg_trace_free(importer.trace);
        else
            graph = tg_trace_finish(importer.trace, err);
    }
    tgi_free(allocator, importer.is_fixed);
    tgi_free(allocator, importer.origins.items);
    tgi_table_free(&importer.operators, allocator);
    tgi_table_free(&importer.functions, allocator);
    tg_graph *fused = tgi_onnx_recognize(graph, err);
    tg_graph_free(graph);
    return fused;
}

static tg_arena *begin(const tg_onnx_options *options, tg_error *err) {
    if (options->sample_count < 0 || (options->sample_count && !options->samples)) {
        tg_fail(err, TG_ERROR_ARGUMENT, "the list of samples is missing");
        return NULL;
    }
    for (int i = 0; !err->code && i < options->sample_count; i++)
        if (!tgi_require(options->samples[i].input, "a sample", "its input", err) ||
            !tgi_view_check(&options->samples[i].values, err))
            tgi_error_prefix(err, "sample %d", i + 1);
    return tg_arena_new(&(tg_arena_options){.allocator = options->allocator}, err);
}

static const tg_onnx_options no_options;

tg_graph *tg_onnx_import(const char *path, const tg_onnx_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    options = options ? options : &no_options;
    tg_arena *arena = TGI_REQUIRE(path, err) ? begin(options, err) : NULL;
    const tgi_onnx_model *model = arena ? tgi_onnx_read(arena, path, options->map, err) : NULL;
    tg_graph *graph = model ? import(model, options, err) : NULL;
    if (model && !graph)
        tgi_error_prefix(err, "%s", path);
    tg_arena_free(arena);
    return graph;
}

tg_graph *tg_onnx_import_memory(const void *bytes, size_t size, const tg_onnx_options *options,
                                tg_error *err) {
    TGI_ENTER(err, NULL);
    options = options ? options : &no_options;
    tg_arena *arena = TGI_REQUIRE(bytes, err) ? begin(options, err) : NULL;
    const tgi_onnx_model *model =
        arena ? tgi_onnx_read_memory(arena, bytes, size, options->map, err) : NULL;
    tg_graph *graph = model ? import(model, options, err) : NULL;
    tg_arena_free(arena);
    return graph;
}
