#include "harness.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *last_out, *last_errors;
static json_t *last_json;

void save_onnx_sum(const char *path) {
    static const char model[] =
        "\010\010\072i\012\050\012\001x\012\004axes\022\001y\042\011ReduceSum\052\017\012\010"
        "keepdims\030\000\240\001\002\022\001gZ\027\012\001x\022\022\012\020\010\001\022\014"
        "\012\006\022\004rows\012\002\010\003Z\022\012\004axes\022\012\012\010\010\007\022"
        "\004\012\002\010\001b\015\012\001y\022\010\012\006\010\001\022\002\012\000B\004\012"
        "\000\020\022";
    write_file(path, model, sizeof model - 1);
}

int enter_scratch_folder(void **state) {
    (void)state;
    return chdir(scratch_path(""));
}

int free_outcomes(void **state) {
    (void)state;
    free(last_out);
    free(last_errors);
    json_decref(last_json);
    return 0;
}

char *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    const size_t size = (size_t)ftell(file);
    rewind(file);
    char *text = calloc(size + 1, 1);
    assert_int_equal(fread(text, 1, size, file), size);
    fclose(file);
    return text;
}

outcome finish_tgraph(pid_t child) {
    const int status = wait_for_tgraph(child);
    free(last_out);
    free(last_errors);
    last_out = read_text("stdout");
    last_errors = read_text("stderr");
    return (outcome){status, last_out, last_errors};
}

outcome expect_status(int status, const char *const *words, place where) {
    const outcome result = finish_tgraph(start_tgraph(words, CAPTURED));
    /* A sanitizer's exit status is also one of the program's. */
    if (result.status != status || strstr(result.errors, "Sanitizer") ||
        strstr(result.errors, "runtime error:")) {
        print_error("status %d, not %d:\n%s%s", result.status, status, result.errors, result.out);
        _fail(where.file, where.line);
    }
    return result;
}

void check_has(const char *text, const char *part, place where) {
    if (strstr(text, part))
        return;
    print_error("\"%s\" is not in:\n%s\n", part, text);
    _fail(where.file, where.line);
}

void expect_refusal(int status, const char *text, const char *const *words, place where) {
    const outcome result = expect_status(status, words, where);
    check_has(result.errors, text, where);
    _assert_string_equal(result.out, "", where.file, where.line);
}

const json_t *parse_output(outcome result) {
    json_error_t error;
    json_decref(last_json);
    last_json = json_loads(result.out, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!last_json)
        fail_msg("%s on line %d of:\n%s", error.text, error.line, result.out);
    return last_json;
}

const json_t *json_at(const json_t *root, const char *path) {
    for (const char *rest = path; *rest;) {
        char key[64];
        const size_t length = strcspn(rest, "/");
        snprintf(key, sizeof key, "%.*s", (int)length, rest);
        root = json_is_array(root) ? json_array_get(root, strtoul(key, NULL, 10))
                                   : json_object_get(root, key);
        rest += length + (rest[length] == '/');
    }
    if (!root)
        fail_msg("%s is not in:\n%s", path, last_out);
    return root;
}

void save_array(const char *path, tg_view values) {
    tg_error err = {0};
    tg_save_npy(values, path, &err);
    assert_ok(&err);
}

tg_view load_array(tg_arena *arena, const char *path) {
    tg_error err = {0};
    const tg_view values = tg_tensor_view(tg_load_npy(arena, path, &err), &err);
    assert_ok(&err);
    return values;
}

void save_trace(tg_trace *trace, const char *path) {
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_graph_save(graph, path, &err);
    tg_graph_free(graph);
    assert_ok(&err);
}

tg_tree *make_mlp(tg_arena *arena) {
    tg_error err = {0};
    uint64_t seed = 1;
    tg_tree *tree = tg_record(arena, &err);
    const char *const paths[] = {"fc1.weight", "fc1.bias", "fc2.weight"};
    const tg_view shapes[] = {TG_VIEW(NULL, TG_F32, 32, 64), TG_VIEW(NULL, TG_F32, 32),
                              TG_VIEW(NULL, TG_F32, 8, 32)};
    for (size_t i = 0; i < COUNT(paths); i++) {
        tg_tensor *values = tg_tensor_constant(arena, random_view(arena, &seed, shapes[i]), &err);
        tg_tree_set(tree, paths[i], tg_parameter(arena, values, &err), &err);
    }
    assert_ok(&err);
    return tree;
}

void save_mlp(const tg_tree *weights, const char *path) {
    tg_trace *t = tg_trace_new(NULL);
    tg_use(t, "model", weights);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 64));
    tg_output(t, "y", tg_linear(tg_tanh(tg_linear(x, weights, "fc1")), weights, "fc2"));
    save_trace(t, path);
}
