/* Replacing a small file, and checking what it then holds. */
#ifndef TESTS_BASE_REPLACING_H
#define TESTS_BASE_REPLACING_H

#include "support/support.h"

#include "base/replacement.h"

#include <string.h>

static inline bool replace(const char *path, const char *text, tg_error *err) {
    tgi_replacement file;
    tgi_replacement_start(&file, path, err);
    tgi_replacement_write(&file, text, strlen(text), err);
    return tgi_replacement_finish(&file, err);
}

static inline void assert_holds(const char *path, const char *expected) {
    const tg_allocator allocator = {0};
    tg_error err = {0};
    char *text = tgi_file_read_all(&allocator, path, 100, &(size_t){0}, &err);
    assert_ok(&err);
    assert_string_equal(text, expected);
    tgi_free(&allocator, text);
}

#endif
