/* Reading, mapping and replacing files. */
#include "support/support.h"

#include "base/mapping.h"
#include "base/replacement.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const tg_allocator plain;

static void assert_holds(const char *path, const char *expected) {
    tg_error err = {0};
    size_t size = 0;
    char *text = tgi_file_read_all(&plain, path, 100, &size, &err);
    assert_ok(&err);
    assert_string_equal(text, expected);
    tgi_free(&plain, text);
}

static void assert_no_temporary_files(void) {
    DIR *listing = opendir(scratch_path(""));
    if (!listing)
        abort();
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        assert_false(tgi_has_suffix(entry->d_name, ".tmp"));
    closedir(listing);
}

static bool replace(const char *path, const char *text, tg_error *err) {
    tgi_replacement file;
    tgi_replacement_start(&file, path, err);
    tgi_replacement_write(&file, text, strlen(text), err);
    return tgi_replacement_finish(&file, err);
}

static mode_t mode_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode;
}

static void reading_notices_ends_and_changes(void **state) {
    (void)state;
    const char *path = scratch_path("read");
    write_file(path, "abcdef", 6);
    tg_error err = {0};
    tgi_file file;
    char text[4] = "";
    assert_true(tgi_file_open(&file, path, &err));
    assert_true(tgi_file_read(&file, 2, text, 3, &err));
    assert_string_equal(text, "cde");
    const char *mapped = tgi_file_map(&file, &err);
    assert_memory_equal(mapped, "abcdef", 6);
    tgi_file_unmap(&file, mapped);
    assert_false(tgi_file_read(&file, 4, text, 3, &err));
    assert_error(&err, TG_ERROR_FORMAT, "cut short");
    write_file(path, "abcdefg", 7);
    assert_false(tgi_file_read(&file, 0, text, 3, &err));
    assert_error(&err, TG_ERROR_IO, "has changed");
    tgi_file_close(&file);
    size_t size = 0;
    assert_null(tgi_file_read_all(&plain, path, 6, &size, &err));
    assert_error(&err, TG_ERROR_LIMIT, "the limit is 6");
}

static void only_regular_files_are_read_or_replaced(void **state) {
    (void)state;
    tg_error err = {0};
    tgi_file file;
    assert_false(tgi_file_open(&file, scratch_path("absent"), &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "absent");
    assert_false(replace(scratch_path("absent/file"), "x", &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "absent/file");
    assert_int_equal(mkfifo(scratch_path("pipe"), 0600), 0);
    for (int i = 0; i < 2; i++) {
        const char *path = scratch_path(i ? "pipe" : "");
        assert_false(tgi_file_open(&file, path, &err));
        assert_error(&err, TG_ERROR_IO, "not a regular file");
        assert_false(replace(path, "x", &err));
        assert_error(&err, TG_ERROR_IO, "not a regular file");
    }
}

static void a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(void **state) {
    (void)state;
    const char *path = scratch_path("modes");
    tg_error err = {0};
    const mode_t mask = umask(027);
    assert_true(replace(path, "one", &err));
    assert_int_equal(mode_of(path) & 0777, 0640);
    assert_int_equal(chmod(path, 0604), 0);
    assert_true(replace(path, "two", &err));
    assert_int_equal(mode_of(path) & 0777, 0604);
    assert_holds(path, "two");
    umask(mask);
}

static void a_write_protected_file_is_kept(void **state) {
    (void)state;
    if (geteuid() == 0)
        skip(); /* nothing is protected from root */
    const char *path = scratch_path("protected");
    tg_error err = {0};
    write_file(path, "old", 3);
    assert_int_equal(chmod(path, 0444), 0);
    assert_false(replace(path, "new", &err));
    assert_error(&err, TG_ERROR_IO, "cannot write");
    assert_holds(path, "old");
}

static void symlinks_are_followed_and_stay(void **state) {
    (void)state;
    tg_error err = {0};
    assert_int_equal(mkdir(scratch_path("links"), 0700), 0);
    assert_int_equal(symlink("../target", scratch_path("links/inner")), 0);
    assert_int_equal(symlink(scratch_path("links/inner"), scratch_path("outer")), 0);
    assert_true(replace(scratch_path("outer"), "dangling", &err));
    assert_holds(scratch_path("target"), "dangling");
    assert_true(replace(scratch_path("outer"), "existing", &err));
    assert_holds(scratch_path("target"), "existing");
    assert_true(S_ISLNK(mode_of(scratch_path("outer"))));
    assert_true(S_ISLNK(mode_of(scratch_path("links/inner"))));
    assert_int_equal(symlink("loop", scratch_path("loop")), 0);
    assert_false(replace(scratch_path("loop"), "x", &err));
    assert_error(&err, TG_ERROR_IO, "loop");
}

static void a_failed_write_leaves_the_old_file(void **state) {
    (void)state;
    const char *path = scratch_path("full");
    write_file(path, "old", 3);
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    signal(SIGXFSZ, SIG_IGN);
    tg_error err = {0};
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, limit.rlim_max});
    const bool replaced = replace(path, "more than four bytes", &err);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_false(replaced);
    assert_error(&err, TG_ERROR_IO, "cannot write");
    assert_holds(path, "old");
    assert_no_temporary_files();
}

static void the_longest_name_can_be_replaced(void **state) {
    (void)state;
    char name[256] = "";
    memset(name, 'n', sizeof name - 1);
    tg_error err = {0};
    assert_true(replace(scratch_path(name), "long", &err));
    assert_holds(scratch_path(name), "long");
    assert_no_temporary_files();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_notices_ends_and_changes),
        cmocka_unit_test(only_regular_files_are_read_or_replaced),
        cmocka_unit_test(a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode),
        cmocka_unit_test(a_write_protected_file_is_kept),
        cmocka_unit_test(symlinks_are_followed_and_stay),
        cmocka_unit_test(a_failed_write_leaves_the_old_file),
        cmocka_unit_test(the_longest_name_can_be_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
