/* Checks a pipeline's stages and traces them into one graph. */
#include "graph/trace.h"
#include "pipeline/pipeline.h"

#include <stdlib.h>

/* Of the constants that blocks compute. The largest stft has 256 MB, from one line of a file. */
enum { MAX_TABLE_MEGABYTES = 300 };

typedef struct wired_stage {
    tgi_stage_call call;        /* its `output_count` is -1 if a problem hides that */
    const tgi_stage_type *type; /* NULL if it is unknown */
    tg_outlet *reads; /* a stage and its output for each input; the stage is -1 if unknown */
    bool has_problem, is_traced, is_in_cycle;
    /* For the walk. */
    enum { UNSEEN, OPEN, DONE } state;
    int next_input, reader;
} wired_stage;

typedef struct found_problem {
    int stage, turn;
    tg_problem problem;
} found_problem;

typedef struct wiring {
    tgi_pool pool;
    const tg_pipeline *pipeline;
    tg_trace *trace;
    tg_error *err;    /* for what ends the work, which is memory or its limit */
    tg_error problem; /* the one that was just met */
    wired_stage *stages;
    int stage_count;
    struct opened {
        tg_resource resource;
        bool is_open, has_failed;
    } * resources;
    TGI_ARRAY(found_problem) problems;
    TGI_ARRAY(tg_metadata) metadata;
    /* The report's facts need these. */
    tgi_dims *dims;
    tg_pipeline_report report;
} wiring;

/* Moves `self->problem`, if it is set, to the list. Stage -1 is the whole pipeline. */
static void note(wiring *self, int stage) {
    tg_error *problem = &self->problem;
    if (problem->code == TG_ERROR_MEMORY)
        tg_fail(self->err, problem->code, "%s", problem->message);
    if (!problem->code)
        return;
    const char *name = stage < 0 ? "" : self->stages[stage].call.stage->name;
    const found_problem found = {stage,
                                 (int)self->problems.count,
                                 {tgi_pool_string(&self->pool, name, self->err), problem->code,
                                  tgi_pool_string(&self->pool, problem->message, self->err)}};
    (void)TGI_PUSH(&self->pool.allocator, &self->problems, found, self->err);
    if (stage >= 0)
        self->stages[stage].has_problem = true;
    problem->code = TG_OK;
}

#define COMPLAIN(self, stage, ...) ((void)tg_fail(&(self)->problem, __VA_ARGS__), note(self, stage))

/* A file is opened once, and only the first stage that names a broken one tells why. */
static const tg_resource *find_resource(wiring *self, const char *name, int kind) {
    static const char *const kinds[] = {"a graph", "labels", "a callback"};
    const int index = tgi_resource_index(self->pipeline, name);
    if (index < 0) {
        tg_fail(&self->problem, TG_ERROR_NOT_FOUND, "there is no resource \"%s\"", name);
        return NULL;
    }
    struct opened *opened = &self->resources[index];
    tg_resource *resource = &opened->resource;
    if (!opened->is_open) {
        *resource = self->pipeline->resources.items[index];
        resource->graph = tg_graph_clone(resource->graph);
        opened->is_open = true;
        opened->has_failed =
            resource->path && kind != TGI_OPTION_CALLBACK &&
            !tgi_resource_open(&self->pool, resource, kind == TGI_OPTION_GRAPH, &self->problem);
    }
    if (opened->has_failed)
        return NULL;
    if (kind == TGI_OPTION_GRAPH    ? resource->graph != NULL
        : kind == TGI_OPTION_LABELS ? resource->labels != NULL
                                    : resource->callback != NULL)
        return resource;
    tg_fail(&self->problem, TG_ERROR_NOT_FOUND, "the resource \"%s\" must be supplied as %s", name,
            kinds[kind - TGI_OPTION_GRAPH]);
    return NULL;
}

static void read_options(wiring *self, int index) {
    wired_stage *wired = &self->stages[index];
    tgi_stage_call *call = &wired->call;
    for (const tg_stage_option *option = call->stage->options; option->name; option++) {
        const tgi_option_spec *spec = tgi_option_find(wired->type, option->name, &self->problem);
        if (tgi_stage_option(call->stage, option->name) != option) {
            tg_fail(&self->problem, TG_ERROR_ARGUMENT, "\"%s\" is given twice", option->name);
        } else if (spec && tgi_option_read(call, spec, option, &self->problem) &&
                   spec->kind >= TGI_OPTION_GRAPH) {
            const tg_resource *resource = find_resource(self, option->text, spec->kind);
            *(const tg_resource **)((char *)&call->settings + spec->offset) = resource;
            wired->has_problem = wired->has_problem || !resource;
        }
        note(self, index);
    }
    for (const tgi_option_spec *spec = wired->type->options;
         spec < wired->type->options + wired->type->option_count; spec++)
        if (spec->is_required && !tgi_stage_option(call->stage, spec->name))
            COMPLAIN(self, index, TG_ERROR_ARGUMENT, "it needs the option \"%s\"", spec->name);
}

static void count_ports(wiring *self, int index) {
    tgi_stage_call *call = &self->stages[index].call;
    const tgi_stage_type *type = self->stages[index].type;
    int least = type->least_inputs, most = type->most_inputs;
    call->output_count =
        call->settings.outputs.count ? call->settings.outputs.count : type->output_count;
    if (call->settings.graph) {
        const tg_graph *graph = call->settings.graph->graph;
        call->output_count = tg_graph_output_count(graph);
        least = most = tg_graph_input_count(graph);
        while (least && tg_graph_binding(graph, tg_graph_input_at(graph, least - 1)->outlet.node))
            least--;
    }
    const bool has_too_few = call->input_count < least;
    if (has_too_few || (most >= 0 && call->input_count > most))
        COMPLAIN(self, index, TG_ERROR_ARGUMENT, "its number of inputs must be %s%d, not %d",
                 least == most ? ""
                 : has_too_few ? "at least "
                               : "at most ",
                 has_too_few ? least : most, call->input_count);
}

/* All that can be told of a stage by itself. */
static void prepare_stage(wiring *self, int index) {
    wired_stage *wired = &self->stages[index];
    const tg_stage *stage = &self->pipeline->stages.items[index];
    wired->call = (tgi_stage_call){self->trace, stage, .input_count = tgi_name_count(stage->inputs),
                                   .output_count = -1};
    if (!*stage->name || strchr(stage->name, '.'))
        COMPLAIN(self, index, TG_ERROR_ARGUMENT, "a stage's name cannot be empty or have a dot");
    if (tgi_stage_index(self->pipeline, stage->name, strlen(stage->name)) != index)
        COMPLAIN(self, index, TG_ERROR_ARGUMENT, "an earlier stage has this name");
    wired->type = tgi_stage_type_find(stage->type, &self->problem);
    note(self, index);
    if (wired->type) {
        read_options(self, index);
        count_ports(self, index);
    }
}

static tg_outlet find_input(wiring *self, const char *input) {
    tg_outlet read = {tgi_stage_index(self->pipeline, input, strlen(input)), 0};
    const char *dot = strrchr(input, '.');
    if (read.node < 0 && dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
        read = (tg_outlet){tgi_stage_index(self->pipeline, input, (size_t)(dot - input)),
                           (int32_t)tgi_min(strtoll(dot + 1, NULL, 10), INT32_MAX)};
    const int count = read.node < 0 ? 0 : self->stages[read.node].call.output_count;
    if (read.node < 0)
        tg_fail(&self->problem, TG_ERROR_NOT_FOUND, "the input \"%s\" is no stage", input);
    else if (count >= 0 && read.slot >= count)
        tg_fail(&self->problem, TG_ERROR_NOT_FOUND,
                "the input \"%s\" does not exist: that stage has %d output%s", input, count,
                count == 1 ? "" : "s");
    return self->problem.code ? (tg_outlet){-1, 0} : read;
}

static void link_stage(wiring *self, int index) {
    wired_stage *wired = &self->stages[index];
    wired->reads =
        tgi_pool_alloc(&self->pool, (size_t)wired->call.input_count, sizeof(tg_outlet), self->err);
    for (int i = 0; wired->reads && i < wired->call.input_count; i++) {
        wired->reads[i] = find_input(self, wired->call.stage->inputs[i]);
        note(self, index);
    }
}

/* A faulty source might give any symbol. One with a dot is a model's own. */
static bool may_be_given(const wiring *self, tg_dim symbol) {
    bool found = strchr(tgi_dim_symbol_name(symbol), '.');
    for (int stage = 0; !found && stage < self->stage_count; stage++) {
        const wired_stage *wired = &self->stages[stage];
        const tgi_facts *facts = &wired->call.settings.outputs;
        if (wired->call.input_count || tgi_stage_option(wired->call.stage, "callback"))
            continue;
        found |= wired->has_problem;
        for (int i = 0; i < facts->count; i++)
            for (int axis = 0; axis < facts->items[i].shape.rank; axis++)
                found |= facts->items[i].shape.dims[axis].form == symbol.form;
    }
    return found;
}

/* A callback fills tensors whose sizes the run knows already. */
static void check_symbols(wiring *self, int index) {
    const tgi_settings *settings = &self->stages[index].call.settings;
    for (int i = 0; settings->callback && i < settings->outputs.count; i++) {
        const tg_shape *shape = &settings->outputs.items[i].shape;
        for (const tg_dim *dim = shape->dims; dim < shape->dims + shape->rank; dim++)
            if (tgi_dim_symbol_name(*dim) && !may_be_given(self, *dim))
                tg_fail(&self->problem, TG_ERROR_SHAPE,
                        "the size \"%s\" must come from a source without a callback",
                        tgi_dim_symbol_name(*dim));
    }
    note(self, index);
}

static void add_metadata(wiring *self, const tg_stage *stage, tg_metadata entry) {
    entry.name = tgi_pool_format(&self->pool, self->err, "%s.%s", stage->name, entry.name);
    (void)TGI_PUSH(&self->pool.allocator, &self->metadata, entry, self->err);
}

/* A list with a line too many or too few would give every class its neighbour's name. */
static void add_labels(wiring *self, const wired_stage *wired) {
    const tg_resource *resource = wired->call.settings.labels;
    const int count = tgi_name_count(resource->labels);
    for (int i = 0; i < wired->call.input_count; i++) {
        const tg_dim classes = self->stages[wired->reads[i].node].call.classes;
        if (tg_dim_is_known(classes) && classes.value && classes.value != count)
            tg_fail(&self->problem, TG_ERROR_SHAPE, "\"%s\" has %d labels, for %lld classes",
                    resource->name, count, (long long)classes.value);
    }
    add_metadata(self, wired->call.stage, (tg_metadata){"labels", resource->labels, count});
}

/* The trace goes on after an error, for the sake of the stages that do not depend on it. */
static void take_trace_error(wiring *self) {
    tg_trace *trace = self->trace;
    if (tgi_dims_check_memory(trace->dims, trace->dim_failures, &trace->error))
        return;
    self->problem = trace->error;
    trace->error.code = TG_OK;
    trace->scopes.count = 0;
    trace->body_depth = 0;
}

static void trace_stage(wiring *self, int index) {
    wired_stage *wired = &self->stages[index];
    tgi_stage_call *call = &wired->call;
    if (wired->has_problem)
        return;
    call->inputs =
        tgi_pool_alloc(&self->pool, (size_t)call->input_count + (size_t)call->output_count,
                       sizeof(tg_var), self->err);
    if (!call->inputs)
        return;
    call->outputs = call->inputs + call->input_count;
    for (int i = 0; i < call->input_count; i++) {
        const wired_stage *read = &self->stages[wired->reads[i].node];
        if (!read->is_traced)
            return;
        call->inputs[i] = read->call.outputs[wired->reads[i].slot];
    }
    tg_scope_begin(self->trace, "%s", call->stage->name);
    wired->type->trace(call);
    tg_scope_end(self->trace);
    take_trace_error(self);
    if (tgi_heap_usage(self->trace->heap).used > MAX_TABLE_MEGABYTES << 20)
        tg_fail(self->err, TG_ERROR_LIMIT, "%s takes the stages' tables past %d MB",
                call->stage->name, MAX_TABLE_MEGABYTES);
    if (call->settings.labels)
        add_labels(self, wired);
    const tg_graph *graph = call->settings.graph ? call->settings.graph->graph : NULL;
    for (int i = 0; tg_graph_metadata_at(graph, i); i++)
        add_metadata(self, call->stage, *tg_graph_metadata_at(graph, i));
    note(self, index);
    wired->is_traced = !wired->has_problem;
}

/* `last` reads `first`, which the walk is still within. Each stage tells of one cycle at most. */
static void note_cycle(wiring *self, int first, int last) {
    if (self->stages[first].is_in_cycle)
        return;
    self->stages[first].is_in_cycle = true;
    tgi_writer path = tgi_writer_on(self->problem.message, sizeof self->problem.message);
    tgi_write(&path, "it is in a cycle: %s", self->stages[first].call.stage->name);
    for (int at = last, previous = -1; previous != first && path.length < path.size;
         at = self->stages[at].reader) {
        tgi_write(&path, " -> %s", self->stages[at].call.stage->name);
        self->stages[at].is_in_cycle = true;
        previous = at;
    }
    self->problem.code = TG_ERROR_ARGUMENT;
    note(self, first);
}

/* Traces `at` after all that it reads. The readers' links are the stack. */
static void walk_from(wiring *self, int at) {
    if (self->stages[at].state != UNSEEN)
        return;
    for (self->stages[at].reader = -1; at >= 0 && !self->err->code;) {
        wired_stage *wired = &self->stages[at];
        wired->state = OPEN;
        if (wired->next_input == wired->call.input_count) {
            trace_stage(self, at);
            wired->state = DONE;
            at = wired->reader;
            continue;
        }
        const int read = wired->reads[wired->next_input++].node;
        if (read >= 0 && self->stages[read].state == OPEN) {
            note_cycle(self, read, at);
        } else if (read >= 0 && self->stages[read].state == UNSEEN) {
            self->stages[read].reader = at;
            at = read;
        }
    }
}

static void trace_stages(wiring *self) {
    bool may_have_sink = false;
    for (int i = 0; !self->err->code && i < self->stage_count; i++) {
        prepare_stage(self, i);
        may_have_sink =
            may_have_sink || !self->stages[i].type || !self->stages[i].type->output_count;
        take_trace_error(self);
        note(self, i);
    }
    if (!may_have_sink)
        COMPLAIN(self, -1, TG_ERROR_ARGUMENT, "the pipeline has no sink");
    for (int i = 0; !self->err->code && i < self->stage_count; i++) {
        link_stage(self, i);
        check_symbols(self, i);
    }
    /* Sources go first, so that they keep their order. */
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; !self->err->code && i < self->stage_count; i++)
            if (pass || !self->stages[i].call.input_count)
                walk_from(self, i);
}

static int compare_problems(const void *a, const void *b) {
    const found_problem *left = a, *right = b;
    return left->stage != right->stage ? left->stage - right->stage : left->turn - right->turn;
}

static void list_problems(wiring *self) {
    const size_t count = self->problems.count;
    tg_problem *problems = tgi_pool_alloc(&self->pool, count, sizeof *problems, self->err);
    if (!problems || !count)
        return;
    qsort(self->problems.items, count, sizeof(found_problem), compare_problems);
    for (size_t i = 0; i < count; i++)
        problems[i] = self->problems.items[i].problem;
    self->report.problems = problems;
    self->report.problem_count = (int)count;
}

/* Counts each tensor's consumers or, once there is room for them, lists them. */
static void visit_consumers(const wiring *self, const tg_stage_outputs *outputs) {
    for (int stage = 0; stage < self->stage_count; stage++) {
        for (int slot = 0; slot < self->stages[stage].call.input_count; slot++) {
            const tg_outlet read = self->stages[stage].reads[slot];
            if (read.node < 0 || !outputs[read.node].count)
                continue;
            tg_node_output *tensor = (tg_node_output *)&outputs[read.node].tensors[read.slot];
            if (tensor->successors)
                ((tg_inlet *)tensor->successors)[tensor->successor_count] = (tg_inlet){stage, slot};
            tensor->successor_count++;
        }
    }
}

static void list_outputs(wiring *self) {
    tg_stage_outputs *outputs =
        tgi_pool_alloc(&self->pool, (size_t)self->stage_count, sizeof *outputs, self->err);
    for (int i = 0; !self->err->code && i < self->stage_count; i++) {
        outputs[i].count = self->stages[i].is_traced ? self->stages[i].call.output_count : 0;
        outputs[i].tensors = tgi_pool_alloc(&self->pool, (size_t)outputs[i].count,
                                            sizeof(tg_node_output), self->err);
    }
    if (self->err->code)
        return;
    visit_consumers(self, outputs);
    for (int i = 0; i < self->stage_count; i++) {
        for (int slot = 0; slot < outputs[i].count; slot++) {
            tg_node_output *tensor = (tg_node_output *)&outputs[i].tensors[slot];
            tensor->fact = *tgi_var_fact(self->stages[i].call.outputs[slot]);
            tensor->fact.constant = NULL; /* it may go with the trace */
            tensor->successors = tgi_pool_alloc(&self->pool, (size_t)tensor->successor_count,
                                                sizeof(tg_inlet), self->err);
            tensor->successor_count = 0;
        }
    }
    visit_consumers(self, outputs);
    self->report.stages = outputs;
    self->report.stage_count = self->stage_count;
}

static void free_wiring(void *object) {
    wiring *self = object;
    tg_graph_free((tg_graph *)self->report.graph);
    tgi_dims_release(self->dims);
    tgi_pool_clear(&self->pool);
}

/* Fills `self->report`. */
static void wire(wiring *self, const tg_pipeline *pipeline, tg_error *err) {
    const tg_allocator *allocator = &pipeline->pool.allocator;
    *self = (wiring){{*allocator}, pipeline, tgi_trace_new(allocator, NULL, err), err};
    self->stage_count = (int)pipeline->stages.count;
    self->stages = tgi_alloc(allocator, pipeline->stages.count, sizeof *self->stages, err);
    self->resources = tgi_alloc(allocator, pipeline->resources.count, sizeof *self->resources, err);
    if (self->resources) {
        self->dims = tgi_dims_retain(self->trace->dims);
        trace_stages(self);
        list_problems(self);
        list_outputs(self);
    }
    if (self->problems.count) {
        tg_trace_free(self->trace);
    } else {
        tg_graph *bare = tg_trace_finish(self->trace, err);
        self->report.graph =
            tg_graph_with_metadata(bare, self->metadata.items, (int)self->metadata.count, err);
        tg_graph_free(bare);
    }
    for (size_t i = 0; self->resources && i < pipeline->resources.count; i++)
        tg_graph_free((tg_graph *)self->resources[i].resource.graph);
    void *const arrays[] = {self->stages, self->resources, self->problems.items,
                            self->metadata.items};
    for (size_t i = 0; i < TGI_COUNT(arrays); i++)
        tgi_free(allocator, arrays[i]);
}

const tg_pipeline_report *tg_pipeline_check(tg_arena *arena, const tg_pipeline *pipeline,
                                            tg_error *err) {
    TGI_ENTER(err, NULL);
    wiring *self = TGI_REQUIRE(pipeline, err) ? tg_arena_alloc(arena, sizeof *self, err) : NULL;
    if (!self || !tg_arena_defer(arena, free_wiring, self, err))
        return NULL;
    wire(self, pipeline, err);
    return err->code ? NULL : &self->report;
}

tg_graph *tg_pipeline_graph(const tg_pipeline *pipeline, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(pipeline, err))
        return NULL;
    wiring self;
    wire(&self, pipeline, err);
    const tg_pipeline_report *report = &self.report;
    if (!err->code && report->problem_count) {
        err->code = report->problems->code;
        tgi_writer writer = tgi_writer_on(err->message, sizeof err->message);
        if (report->problem_count > 1)
            tgi_write(&writer, "%d problems:\n", report->problem_count);
        for (const tg_problem *problem = report->problems;
             problem < report->problems + report->problem_count; problem++)
            tgi_write(&writer, "%s%s%s%s", problem == report->problems ? "" : "\n", problem->stage,
                      *problem->stage ? ": " : "", problem->message);
    }
    tg_graph *graph = tg_graph_clone(report->graph);
    free_wiring(&self);
    return graph;
}
