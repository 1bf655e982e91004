#include "support/support.h"

#include "base/json.h"

#include <string.h>

static const tg_allocator plain;

static void values_read_exactly_and_in_order(void **state) {
    (void)state;
    const char *text = "{\"z\": [9007199254740993, 0.5, true, null], \"a\": \"text\"}";
    tg_error err = {0};
    tgi_json *document = tgi_json_parse(text, strlen(text), "it", &err);
    tgi_json_member member = {0};
    assert_true(tgi_json_next(document, &member));
    assert_string_equal(member.key, "z");
    assert_int_equal(tgi_json_size(member.value), 4);
    assert_int_equal(tgi_json_integer(tgi_json_item(member.value, 0)), 9007199254740993);
    assert_true(tgi_json_number(tgi_json_item(member.value, 1)) == 0.5);
    assert_true(tgi_json_bool(tgi_json_item(member.value, 2)));
    assert_int_equal(tgi_json_type_of(tgi_json_item(member.value, 3)), TGI_JSON_NULL);
    assert_int_equal(tgi_json_type_of(tgi_json_item(member.value, 4)), TGI_JSON_ABSENT);
    assert_true(tgi_json_next(document, &member));
    assert_string_equal(tgi_json_string(member.value), "text");
    assert_false(tgi_json_next(document, &member));
    tgi_json_free(document);
}

static void errors_name_the_cause(void **state) {
    (void)state;
    tg_error err = {0};
    assert_null(tgi_json_parse("{\"a\":1,\"a\":2}", 13, "it", &err));
    assert_error(&err, TG_ERROR_FORMAT, "duplicate");
    assert_null(tgi_json_parse("\xEF\xBB\xBF\n<!DOCTYPE html>", 19, "it", &err));
    assert_error(&err, TG_ERROR_FORMAT, "it is an HTML page");
    assert_null(tgi_json_parse("", 0, "it", &err));
    assert_error(&err, TG_ERROR_FORMAT, "it is empty");
    assert_null(tgi_json_parse("\xFF\xFE{\0}\0", 6, "it", &err));
    assert_error(&err, TG_ERROR_FORMAT, "UTF-16");
}

static void files_may_have_a_mark_and_python_constants(void **state) {
    (void)state;
    const char *text = "\xEF\xBB\xBF{\"a\": [NaN, -Infinity, Infinity, -1], \"b\": \"\\\"NaN\"}";
    write_file(scratch_path("python.json"), text, strlen(text));
    tg_error err = {0};
    tgi_json *document = tgi_json_load_bounded(&plain, scratch_path("python.json"), 100, &err);
    assert_ok(&err);
    assert_int_equal(tgi_json_integer(tgi_json_item(tgi_json_get(document, "a"), 3)), -1);
    assert_string_equal(tgi_json_string(tgi_json_get(document, "b")), "\"NaN");
    tgi_json_free(document);
}

static void the_bound_counts_values_and_not_text(void **state) {
    const size_t size = TGI_JSON_MAX_VALUES + 10;
    char *text = memset(tg_arena_alloc(*state, size, NULL), ',', size);
    tg_error err = {0};
    assert_null(tgi_json_parse_bounded(text, size, "it", &err));
    assert_error(&err, TG_ERROR_LIMIT, "more JSON values");
    text[0] = text[size - 1] = '"';
    assert_true(tgi_json_check_bound(text, size, "it", &err));
}

static void written_strings_read_back(void **state) {
    (void)state;
    const char *string = "\"quoted\" \\ \n\x01 привет %s";
    tg_error err = {0};
    tgi_json_text text = {0};
    tgi_json_append(&text, &err, "[%200d,", 7);
    tgi_json_append_string(&text, string, strlen(string), &err);
    tgi_json_append(&text, &err, "]");
    tgi_json *document = tgi_json_parse(text.bytes.items, text.bytes.count, "it", &err);
    assert_ok(&err);
    assert_int_equal(tgi_json_integer(tgi_json_item(document, 0)), 7);
    assert_string_equal(tgi_json_string(tgi_json_item(document, 1)), string);
    tgi_json_free(document);
    assert_false(tgi_json_append_string(&text, "caf\xE9", 4, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "not UTF-8");
    tgi_free(&plain, text.bytes.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_read_exactly_and_in_order),
        cmocka_unit_test(errors_name_the_cause),
        cmocka_unit_test(files_may_have_a_mark_and_python_constants),
        arena_test(the_bound_counts_values_and_not_text),
        cmocka_unit_test(written_strings_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
