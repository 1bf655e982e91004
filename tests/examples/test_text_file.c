#include "support/support.h"

#include "common/text_file.h"

#define READ(bytes, encoding)                                                                      \
    (write_file(scratch_path("text"), bytes, sizeof(bytes) - 1),                                   \
     read_text(*state, scratch_path("text"), encoding, &err))

static void editors_save_the_same_text(void **state) {
    tg_error err = {0};
    assert_string_equal(READ("é\n\n€", NULL), "é\n\n€");
    assert_string_equal(READ("\xEF\xBB\xBFé\r\n\r€", NULL), "é\n\n€");
    assert_string_equal(READ("\xFF\xFE\xE9\0\r\0\n\0\xAC\x20", NULL), "é\n€");
    assert_string_equal(READ("\xFE\xFF\0\xE9\0\n\x20\xAC", NULL), "é\n€");
    assert_string_equal(READ("\x80\x80", "CP1252"), "€€");
    assert_string_equal(READ("", NULL), "");
    assert_null(read_optional_text(*state, scratch_path("absent"), &err));
    assert_ok(&err);
}

static void what_is_not_text_is_refused_by_line(void **state) {
    tg_error err = {0};
    assert_null(READ("a\r\n\r\n\xE9 b", NULL));
    assert_error(&err, TG_ERROR_FORMAT, "is not UTF-8 text at line 3");
    assert_null(READ("a\n\0", NULL));
    assert_error(&err, TG_ERROR_FORMAT, "at line 2");
    assert_null(READ("\xFF\xFE\xE9", NULL));
    assert_error(&err, TG_ERROR_FORMAT, "is not UTF-16 text");
    assert_null(read_text(*state, scratch_path("."), NULL, &err));
    assert_error(&err, TG_ERROR_IO, "cannot read");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(editors_save_the_same_text),
        arena_test(what_is_not_text_is_refused_by_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
