/* A host whose locale has another decimal point reads and writes the same pipelines and listings.
 */
#include "safety/models.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

enum { TEXTS = 4 };

static void write_everything(tg_text texts[TEXTS]) {
    static const char json[] =
        "{\"stages\": [{\"name\": \"x\", \"type\": \"source\", \"outputs\": \"u8[2,2,1]\"},"
        "{\"name\": \"n\", \"type\": \"normalize\", \"inputs\": \"x\", \"mean\": [0.25], "
        "\"scale\": 1.5},"
        "{\"name\": \"y\", \"type\": \"sink\", \"inputs\": \"n\"}]}";
    const char *path = scratch_path("text");
    write_text(path, json);
    tg_pipeline *pipeline = tg_pipeline_load(path, NULL, &err);
    const tg_graph *graph = keep_graph(tg_pipeline_graph(pipeline, &err));
    tg_pipeline_save(pipeline, path, &err);
    tg_pipeline_free(pipeline);
    assert_ok(&err);
    texts[0] = contents_of(path);
    assert_non_null(strstr(texts[0].bytes, "0.25"));
    bool (*const prints[])(const tg_graph *, FILE *,
                           tg_error *) = {tg_graph_print, tg_graph_print_dot, tg_graph_print_json};
    for (size_t i = 0; i < COUNT(prints); i++) {
        FILE *file = fopen(path, "wb");
        assert_true(prints[i](graph, file, &err));
        fclose(file);
        texts[i + 1] = contents_of(path);
    }
    assert_non_null(strstr(texts[3].bytes, "1.5"));
}

static void assert_no_change(const char *locale, const char *point) {
    tg_text plain[TEXTS], local[TEXTS];
    write_everything(plain);
    setenv("LOCPATH", LOCALES, 1);
    if (!setlocale(LC_NUMERIC, locale))
        skip(); /* this machine has no definition of that locale */
    write_everything(local);
    assert_string_equal(localeconv()->decimal_point, point);
    setlocale(LC_NUMERIC, "C");
    for (int i = 0; i < TEXTS; i++)
        assert_string_equal(local[i].bytes, plain[i].bytes);
}

static void a_decimal_comma_changes_nothing(void **state) {
    (void)state;
    assert_no_change("de_DE.UTF-8", ",");
}

static void nor_does_a_point_of_two_bytes(void **state) {
    (void)state;
    assert_no_change("ps_AF.UTF-8", "\u066B");
}

int main(void) {
    const struct CMUnitTest tests[] = {workbench_test(a_decimal_comma_changes_nothing),
                                       workbench_test(nor_does_a_point_of_two_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
