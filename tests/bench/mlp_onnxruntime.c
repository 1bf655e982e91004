/* Times the tiny MLP through ONNX Runtime's C API, with its input and output made beforehand. */
#include "mlp.h"
#include "peer_library.h"
#include "timing.h"

/*
 * The wheel has the library but no header. These are places in the table OrtApi of
 * onnxruntime_c_api.h, which only ever grows at its end.
 */
enum {
    GET_ERROR_MESSAGE = 2,
    CREATE_ENV = 3,
    DISABLE_TELEMETRY_EVENTS = 6,
    CREATE_SESSION = 7,
    RUN = 9,
    CREATE_SESSION_OPTIONS = 10,
    SET_INTRA_OP_NUM_THREADS = 24,
    CREATE_TENSOR_WITH_DATA = 49,
    CREATE_CPU_MEMORY_INFO = 69,
};
enum { API_VERSION = 1, LOG_ERRORS = 3, ELEMENT_F32 = 1 };

typedef struct api_base {
    void *const *(*table)(uint32_t version);
} api_base;

typedef struct session {
    void *const *api;
    void *handle, *input, *output;
    float x[MLP_INPUTS], y[MLP_OUTPUTS];
} session;

static bool check(const session *self, void *status, tg_error *err) {
    const char *(*message)(void *) = self->api[GET_ERROR_MESSAGE];
    if (status)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "%s", message(status));
    return !status;
}

static bool open_model(session *self, const char *path, tg_error *err) {
    void *(*create_environment)(int, const char *, void **) = self->api[CREATE_ENV];
    void *(*disable_telemetry)(void *) = self->api[DISABLE_TELEMETRY_EVENTS];
    void *(*create_options)(void **) = self->api[CREATE_SESSION_OPTIONS];
    void *(*set_threads)(void *, int) = self->api[SET_INTRA_OP_NUM_THREADS];
    void *(*create)(void *, const char *, void *, void **) = self->api[CREATE_SESSION];
    void *environment = NULL, *options = NULL;
    return check(self, create_environment(LOG_ERRORS, "bench", &environment), err) &&
           check(self, disable_telemetry(environment), err) &&
           check(self, create_options(&options), err) &&
           check(self, set_threads(options, 1), err) &&
           check(self, create(environment, path, options, &self->handle), err);
}

static bool wrap_row(const session *self, float *row, int width, void **value, tg_error *err) {
    void *(*describe_memory)(int, int, void **) = self->api[CREATE_CPU_MEMORY_INFO];
    void *(*wrap)(void *, void *, size_t, const int64_t *, size_t, int, void **) =
        self->api[CREATE_TENSOR_WITH_DATA];
    const int64_t shape[] = {1, width};
    void *memory = NULL;
    return check(self, describe_memory(0, 0, &memory), err) &&
           check(self, wrap(memory, row, width * sizeof *row, shape, 2, ELEMENT_F32, value), err);
}

static void run_calls(void *context, tg_error *err) {
    session *self = context;
    void *(*run)(void *, void *, const char **, void **, size_t, const char **, size_t, void **) =
        self->api[RUN];
    const char *input = "x", *output = "y";
    for (int call = 0; call < MLP_CALLS && !err->code; call++)
        check(self, run(self->handle, NULL, &input, &self->input, 1, &output, 1, &self->output),
              err);
}

int main(int argc, char **argv) {
    timing how = {.repetitions = 3};
    const option options[] = {TIMING_OPTIONS(how), {0}};
    const command program = {"bench_mlp_onnxruntime", "[OPTION]... LIBRARY MODEL",
                             "Prints the microseconds of a call of bench_mlp's model.", options};
    if (parse_command_line(&program, argc, argv) != 2)
        usage_error(&program, "name libonnxruntime.so and an ONNX file");
    const api_base *(*get_base)(void) =
        peer_function(&program, peer_open(&program, argv[0]), "OrtGetApiBase");

    tg_error err = {0};
    session self = {get_base()->table(API_VERSION)};
    if (open_model(&self, argv[1], &err) &&
        wrap_row(&self, self.x, MLP_INPUTS, &self.input, &err) &&
        wrap_row(&self, self.y, MLP_OUTPUTS, &self.output, &err))
        time_works(&how, &(work){"call", run_calls, &self, MLP_CALLS, MICROSECONDS}, 1, &err);
    return exit_status(&program, &err);
}
