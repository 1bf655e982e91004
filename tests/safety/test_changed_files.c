/* A model file of any kind that changes while in use gives an error, or the results of the old one.
 */
#include "safety/models.h"

#include <string.h>
#include <utime.h>

/* Each writes the file "model", and opens it once `age` has made that older than any later write.
 */
typedef tg_graph *opener(void);

static const char *model(void) {
    return scratch_path("model");
}

static void age(void) {
    assert_int_equal(utime(model(), &(struct utimbuf){1000000000, 1000000000}), 0);
}

static tg_graph *graph_of_file(const char *path) {
    age();
    return small_graph(tg_load(arena, path, NULL, &err), (tg_allocator){0}, &err);
}

static tg_graph *open_safetensors(void) {
    tg_save(small_weights(), model(), &err);
    return graph_of_file(model());
}

static tg_graph *open_shard(void) {
    static const char index[] =
        "{\"weight_map\": {\"first.weight\": \"model\", \"second.weight\": \"model\"}}";
    tg_save(small_weights(), model(), &err);
    write_text(scratch_path("model.safetensors.index.json"), index);
    return graph_of_file(scratch_path("model.safetensors.index.json"));
}

static proto gguf_matrix(const char *name, uint64_t offset) {
    return JOIN(little_endian(strlen(name), 8), {name, strlen(name)}, little_endian(2, 4),
                little_endian(WIDTH, 8), little_endian(WIDTH, 8), little_endian(0, 4),
                little_endian(offset, 8));
}

static tg_graph *open_gguf(void) {
    const size_t size = sizeof(float[WIDTH][WIDTH]);
    const proto header = JOIN({"GGUF\3\0\0\0", 8}, little_endian(2, 8), little_endian(0, 8),
                              gguf_matrix("first.weight", 0), gguf_matrix("second.weight", size));
    const tg_view values =
        random_view(arena, &(uint64_t){1}, TG_VIEW(NULL, TG_F32, 2, WIDTH, WIDTH));
    onnx_save("model",
              JOIN(header, {(const char[32]){0}, -header.size % 32}, {values.data, 2 * size}));
    return graph_of_file(model());
}

static tg_graph *open_graph_file(void) {
    tg_graph_save(keep_graph(small_graph(small_weights(), (tg_allocator){0}, &err)), model(), &err);
    age();
    return tg_graph_load(model(), NULL, &err);
}

static tg_graph *open_onnx(void) {
    onnx_save("model", small_onnx(NULL));
    age();
    return tg_onnx_import(model(), NULL, &err);
}

static tg_graph *open_external_data(void) {
    onnx_save("model.onnx", small_onnx("model"));
    age();
    return tg_onnx_import(scratch_path("model.onnx"), NULL, &err);
}

static opener *const openers[] = {open_safetensors, open_shard, open_gguf,
                                  open_graph_file,  open_onnx,  open_external_data};

enum { ZEROED, HALVED, EMPTIED, DAMAGES };

static void damage(int how) {
    const tg_text old = contents_of(model());
    if (how == ZEROED)
        memset((char *)old.bytes, 0, old.length);
    write_file(model(), old.bytes, how == ZEROED ? old.length : how == HALVED ? old.length / 2 : 0);
}

static void unread_weights_are_refused(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(openers) * DAMAGES; i++) {
        const tg_graph *graph = keep_graph(openers[i / DAMAGES]());
        assert_ok(&err);
        damage((int)(i % DAMAGES));
        assert_null(tg_compile(graph, NULL, &err));
        assert_error(&err, TG_ERROR_IO, "model has changed");
        assert_null(tg_graph_quantize(graph, NULL, (tg_quant){0}, NULL, &err));
        assert_error(&err, TG_ERROR_IO, "model has changed");
        assert_false(tg_graph_save(graph, scratch_path("copy"), &err));
        assert_error(&err, TG_ERROR_IO, "model has changed");
    }
}

static void compiled_weights_need_their_file_no_more(void **state) {
    (void)state;
    const tg_view x = random_values(TG_VIEW(NULL, TG_F32, 2, WIDTH));
    for (size_t i = 0; i < COUNT(openers) * DAMAGES; i++) {
        const tg_graph *graph = keep_graph(openers[i / DAMAGES]());
        tg_runner *runner = runner_for(graph);
        const tg_view expected = keep_view(run_on(runner, x));
        damage((int)(i % DAMAGES));
        assert_same_bits(run_on(runner, x), expected);
        assert_same_bits(run_on(runner_for(graph), x), expected);
        assert_true(tg_graph_save(graph, scratch_path("copy"), &err));
        const tg_graph *copy = keep_graph(tg_graph_load(scratch_path("copy"), NULL, &err));
        assert_same_bits(run_on(runner_for(copy), x), expected);
    }
}

static void a_file_may_be_replaced_by_a_save(void **state) {
    (void)state;
    const tg_view x = random_values(TG_VIEW(NULL, TG_F32, 2, WIDTH));
    for (size_t i = 0; i < COUNT(openers); i++) {
        const tg_graph *graph = keep_graph(openers[i]());
        const tg_text old = contents_of(model());
        tg_save_npy(x, model(), &err);
        const tg_view y = keep_view(run_on(runner_for(graph), x));
        assert_false(same_text(old, contents_of(model())));
        assert_same_bits(run_on(runner_for(keep_graph(openers[i]())), x), y);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(unread_weights_are_refused),
        workbench_test(compiled_weights_need_their_file_no_more),
        workbench_test(a_file_may_be_replaced_by_a_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
