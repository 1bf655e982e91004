/* Times the tiny MLP in ggml, with its plan and its pool of one thread made beforehand. */
#include "mlp.h"
#include "peer_library.h"
#include "timing.h"

enum { GGML_F32 = 0, CONTEXT_BYTES = 16 << 20 };

typedef struct context_options {
    size_t size;
    void *memory;
    bool without_data;
} context_options;

/* The functions of ggml.h, ggml-backend.h and ggml-cpu.h that this calls. */
typedef struct ggml {
    void *(*init)(context_options options);
    void *(*new_tensor_2d)(void *context, int type, int64_t columns, int64_t rows);
    void *(*set_f32)(void *tensor, float value);
    void *(*mul_mat)(void *context, void *weight, void *x);
    void *(*add_inplace)(void *context, void *x, void *y);
    void *(*relu_inplace)(void *context, void *x);
    void *(*new_graph)(void *context);
    void (*build_forward_expand)(void *graph, void *result);
    void (*threadpool_params_init)(void *options, int threads);
    void *(*threadpool_new)(void *options);
    void *(*backend_cpu_init)(void);
    void (*backend_cpu_set_n_threads)(void *backend, int threads);
    void (*backend_cpu_set_threadpool)(void *backend, void *pool);
    void *(*backend_graph_plan_create)(void *backend, void *graph);
    int (*backend_graph_plan_compute)(void *backend, void *plan);

    void *backend, *plan;
} ggml;

static ggml find_functions(const command *program, void *library) {
#define FIND(name) .name = peer_function(program, library, "ggml_" #name)
    return (ggml){
        FIND(init),
        FIND(new_tensor_2d),
        FIND(set_f32),
        FIND(mul_mat),
        FIND(add_inplace),
        FIND(relu_inplace),
        FIND(new_graph),
        FIND(build_forward_expand),
        FIND(threadpool_params_init),
        FIND(threadpool_new),
        FIND(backend_cpu_init),
        FIND(backend_cpu_set_n_threads),
        FIND(backend_cpu_set_threadpool),
        FIND(backend_graph_plan_create),
        FIND(backend_graph_plan_compute),
    };
}

static void *filled(const ggml *api, void *context, int rows, int columns) {
    return api->set_f32(api->new_tensor_2d(context, GGML_F32, columns, rows), 1 / (float)columns);
}

static void plan_mlp(ggml *api) {
    api->backend = api->backend_cpu_init();
    void *context = api->init((context_options){CONTEXT_BYTES});
    void *x = filled(api, context, 1, MLP_INPUTS);
    for (int i = 0; i < MLP_LAYERS; i++) {
        void *weight = filled(api, context, MLP_WIDTHS[i + 1], MLP_WIDTHS[i]);
        x = api->mul_mat(context, weight, i ? api->relu_inplace(context, x) : x);
        x = api->add_inplace(context, x, filled(api, context, 1, MLP_WIDTHS[i + 1]));
    }
    void *graph = api->new_graph(context);
    api->build_forward_expand(graph, x);

    max_align_t pool_options[256]; /* only ggml looks inside */
    api->threadpool_params_init(pool_options, 1);
    api->backend_cpu_set_n_threads(api->backend, 1);
    api->backend_cpu_set_threadpool(api->backend, api->threadpool_new(pool_options));
    api->plan = api->backend_graph_plan_create(api->backend, graph);
}

static void run_calls(void *context, tg_error *err) {
    const ggml *api = context;
    for (int call = 0; call < MLP_CALLS; call++)
        if (api->backend_graph_plan_compute(api->backend, api->plan))
            tg_fail(err, TG_ERROR_UNSUPPORTED, "ggml did not compute the graph");
}

int main(int argc, char **argv) {
    timing how = {.repetitions = 3};
    const option options[] = {TIMING_OPTIONS(how), {0}};
    const command program = {"bench_mlp_ggml", "[OPTION]... PATH/libggml-cpu.so",
                             "Prints the microseconds of a call of bench_mlp's model.", options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one library");
    ggml api = find_functions(&program, peer_open(&program, argv[0]));
    plan_mlp(&api);
    tg_error err = {0};
    time_works(&how, &(work){"call", run_calls, &api, MLP_CALLS, MICROSECONDS}, 1, &err);
    return exit_status(&program, &err);
}
