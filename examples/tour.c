/*
 * A tour of libtgraph. The model is a two-layer network that hears pitch: given 64 samples of a
 * wave, it says how many cycles they hold. Its weights are written down, not learned.
 *
 * Whatever can fail takes `err` last and does nothing once that is set, so `main` checks it once.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tgraph/tgraph.h>
#include <unistd.h>

enum { SAMPLES = 64, PITCHES = 16, PHASES = 4, HIDDEN = PITCHES * PHASES };

/* The one forward pass. A layer may be dense or quantized, in a tree or in a struct. */
static tg_var listen(tg_var wave, const tg_tree *model) {          /* [batch, SAMPLES] */
    tg_var matches = tg_relu(tg_linear(wave, model, "detectors")); /* [batch, HIDDEN] */
    return tg_linear(matches, model, "votes");                     /* [batch, PITCHES] */
}

static void draw_wave(float *samples, int cycles, double phase) {
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = (float)cos(2 * M_PI * cycles * i / SAMPLES + phase);
}

static void heading(const char *text) {
    printf("\n== %s\n", text);
}

/* A tree names tensors by path. The arena owns them all, so none is ever freed alone. */
static tg_tree *build_tree(tg_arena *arena, tg_error *err) {
    /* A detector matches one pitch at one phase, and votes for that pitch. */
    float detectors[HIDDEN][SAMPLES], votes[PITCHES][HIDDEN] = {0};
    for (int i = 0; i < HIDDEN; i++) {
        draw_wave(detectors[i], i / PHASES, 2 * M_PI * (i % PHASES) / PHASES);
        votes[i / PHASES][i] = 2.0F / SAMPLES;
    }
    tg_tensor *first = tg_tensor_constant(arena, TG_VIEW(detectors, TG_F32, HIDDEN, SAMPLES), err);
    tg_tensor *second = tg_tensor_constant(arena, TG_VIEW(votes, TG_F32, PITCHES, HIDDEN), err);
    const tg_static rate = {TG_STATIC_INT, .integer = 8000};

    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "detectors.weight", tg_parameter(arena, first, err), err);
    tg_tree_set(model, "votes.weight", tg_parameter(arena, second, err), err);
    tg_tree_set(model, "sample_rate", tg_static_field(arena, rate, err), err);
    return model;
}

/* A visitor's callbacks are all optional. */
static tg_visit_action print_leaf(void *context, const char *path, const tg_leaf *leaf) {
    size_t *total = context;
    const tg_view info = tg_tensor_info(leaf->tensor);
    printf("%-18s %s[%lld,%lld]\n", path, tg_dtype_name(info.dtype), (long long)info.shape[0],
           (long long)info.shape[1]);
    *total += tg_tensor_bytes(leaf->tensor);
    return TG_CONTINUE;
}

static void visit(const tg_tree *model, tg_error *err) {
    size_t total = 0;
    tg_visit(model, &(tg_visitor){.leaf = print_leaf, .context = &total}, err);
    printf("%zu bytes in all\n", total);
}

/* Your own structs become trees when you list their fields. */
typedef struct linear {
    tg_tensor *weight, *bias;
} linear;

typedef struct listener {
    linear detectors, votes;
    int sample_rate;
} listener;

TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER),
          TG_OPTIONAL_FIELD(linear, bias, TG_AS_PARAMETER));
TG_STRUCT(listener_type, listener, TG_FIELD(listener, detectors, TG_AS_STRUCT(linear_type)),
          TG_FIELD(listener, votes, TG_AS_STRUCT(linear_type)),
          TG_FIELD(listener, sample_rate, TG_AS_INT));

/* The file is ordinary safetensors, and its metadata keeps the tree's structure. */
static tg_tree *save_and_load(tg_arena *arena, const tg_tree *model, const char *path,
                              tg_error *err) {
    tg_save(model, path, err);
    tg_tree *loaded = tg_load(arena, path, NULL, err);
    const bool same = tg_tree_same_structure(model, loaded, err);
    printf("the loaded tree has %s structure\n", same ? "the same" : "another");
    return loaded;
}

/* Tracing runs the forward pass once, on symbols. The graph serves every batch size. */
static tg_graph *trace(const tg_tree *model, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    tg_use(t, "model", model);
    tg_var waves = tg_input(t, "waves", TG_F32, TG_SHAPE(tg_batch(t), SAMPLES));
    tg_output(t, "pitch", tg_argmax(listen(waves, model), -1));
    return tg_trace_finish(t, err);
}

/* Each output of a node has a fact, which is what is known of it, and a list of who reads it. */
static void print_nodes(const tg_graph *graph) {
    for (int index = 0; index < tg_graph_node_count(graph); index++) {
        const tg_node *node = tg_graph_node_at(graph, index);
        const tg_node_output *output = &node->outputs[0];
        char fact[64];
        tg_fact_format(&output->fact, fact, sizeof fact);
        printf("%2d %-8s %-23s %-14s %-8s", index, node->op->name, node->name, fact,
               output->fact.batched ? "batched" : "");
        for (int i = 0; i < output->successor_count; i++)
            printf(" -> %d (slot %d)", output->successors[i].node, output->successors[i].slot);
        printf("\n");
    }
}

/* A plan is compiled once and can be shared. A runner is one thread's workspace for it. */
static void run(const tg_graph *graph, tg_error *err) {
    tg_plan *plan = tg_compile(graph, NULL, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);

    const int cycles[] = {3, 7, 12};
    float waves[3][SAMPLES];
    for (int i = 0; i < 3; i++)
        draw_wave(waves[i], cycles[i], 1.0 + i);

    tg_set_input(runner, "waves", TG_VIEW(waves, TG_F32, 3, SAMPLES), err);
    tg_run(runner, err);
    const tg_view pitch = tg_get_output(runner, "pitch", err); /* [3] */
    for (int i = 0; i < 3; i++)
        printf("played %2d cycles, heard %2g\n", cycles[i], tg_view_get(pitch, i));

    tg_runner_free(runner);
    tg_plan_free(plan);
}

/* Ops take no error. The first mistake sticks in the trace, and comes out when that ends. */
static void make_a_mistake(const tg_tree *model) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_var too_short = tg_input(t, "waves", TG_F32, TG_SHAPE(tg_batch(t), 50));
    tg_output(t, "votes", listen(too_short, model));
    tg_graph_free(tg_trace_finish(t, &err));
    printf("%s\n", err.message);
}

int main(void) {
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    printf("libtgraph %s\n", tg_version());

    heading("Build a tree and visit it");
    tg_tree *dense = build_tree(arena, &err);
    visit(dense, &err);

    heading("Load it into a plain C struct, which is a tree too");
    listener mine = {.sample_rate = 8000};
    tg_tree view = tg_struct_view(&listener_type, &mine);
    tg_tree_load_into(arena, &view, dense, &err);
    printf("mine.votes.weight holds %zu bytes\n", tg_tensor_bytes(mine.votes.weight));

    heading("Quantize the detectors to 4 bits");
    tg_tree *small = tg_quantize(arena, &view, "detectors", (tg_quant){.bits = 4}, NULL, &err);
    tg_tree_print(small, stdout, &err);

    heading("Save and load");
    char path[] = "/tmp/tgraph-tour-XXXXXX";
    if (close(mkstemp(path)))
        tg_fail(&err, TG_ERROR_IO, "cannot make a file in /tmp");
    tg_tree *loaded = save_and_load(arena, small, path, &err);

    heading("Trace a graph, and read its facts and successors");
    tg_graph *graph = trace(loaded, &err);
    print_nodes(graph);

    heading("Compile and run");
    run(graph, &err);

    heading("Make a mistake");
    make_a_mistake(&view);

    remove(path);
    tg_graph_free(graph);
    tg_arena_free(arena);
    if (err.code)
        fprintf(stderr, "tour: %s\n", err.message);
    return err.code ? 1 : 0;
}
