/* Reading, mapping and replacing files. */
#include "base/replacing.h"

#include "base/system.h"
#include "base/threads.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef _WIN32
#include "base/windows/path.h"
#else
#include <glob.h>
#include <sys/resource.h>
#endif

static const tg_allocator plain;

static void assert_no_temporary_files(void) {
#ifdef _WIN32
    wchar_t pattern[TGI_WIDE_SIZE];
    assert_true(tgi_wide_path(scratch_path(".tgraph-*"), pattern));
    assert_int_equal(_wfindfirst(pattern, &(struct _wfinddata_t){0}), -1);
#else
    glob_t found = {0};
    assert_int_equal(glob(scratch_path(".tgraph-*"), 0, NULL, &found), GLOB_NOMATCH);
    globfree(&found);
#endif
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
#ifdef _WIN32
    const char *const paths[] = {scratch_path(""), "nul", "com1"};
#else
    const char *const paths[] = {scratch_path(""), scratch_path("pipe")};
    assert_int_equal(mkfifo(paths[1], 0600), 0);
#endif
    for (size_t i = 0; i < COUNT(paths); i++) {
        const char *path = paths[i];
        assert_false(tgi_file_open(&file, path, &err));
        assert_error(&err, TG_ERROR_IO, "not a regular file");
        assert_false(replace(path, "x", &err));
        assert_error(&err, TG_ERROR_IO, "not a regular file");
    }
}

#ifndef _WIN32
static mode_t mode_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode;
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
#endif

static void the_longest_name_can_be_replaced(void **state) {
    (void)state;
    char name[256] = "";
    memset(name, 'n', sizeof name - 1);
    tg_error err = {0};
    assert_true(replace(scratch_path(name), "long", &err));
    assert_holds(scratch_path(name), "long");
    assert_no_temporary_files();
}

static void an_open_file_keeps_its_bytes_when_replaced_or_removed(void **state) {
    (void)state;
    const char *path = scratch_path("in use");
    tg_error err = {0};
    tgi_file files[2];
    const char *mapped[2], *const texts[] = {"one", "two"};
    for (int i = 0; i < 2; i++) {
        replace(path, texts[i], &err);
        mapped[i] = tgi_file_open(&files[i], path, &err) ? tgi_file_map(&files[i], &err) : NULL;
        assert_ok(&err);
    }
    assert_true(replace(path, "three", &err));
    assert_holds(path, "three");
    tgi_file last;
    assert_true(tgi_file_open(&last, path, &err));
    assert_int_equal(remove(path), 0);
    char text[4] = "";
    assert_true(tgi_file_read(&last, 2, text, 3, &err));
    assert_string_equal(text, "ree");
    tgi_file_close(&last);
    for (int i = 0; i < 2; i++) {
        assert_true(tgi_file_read(&files[i], 0, text, 3, &err));
        assert_string_equal(text, texts[i]);
        assert_memory_equal(mapped[i], texts[i], 3);
        tgi_file_unmap(&files[i], mapped[i]);
        tgi_file_close(&files[i]);
    }
    assert_no_temporary_files();
}

enum { NUMBERS = 2000 };

typedef struct reading {
    tgi_file file;
    int64_t found[NUMBERS];
} reading;

static void read_number(void *context, int64_t task, int worker) {
    reading *job = context;
    (void)worker;
    tgi_file_read(&job->file, (uint64_t)task * 8, &job->found[task], 8, &(tg_error){0});
}

static void threads_read_one_file_at_once(void **state) {
    (void)state;
    static int64_t numbers[NUMBERS];
    static reading job;
    for (int i = 0; i < NUMBERS; i++)
        numbers[i] = i + 1;
    write_file(scratch_path("numbers"), numbers, sizeof numbers);
    tg_error err = {0};
    tgi_threads *threads = tgi_threads_new(&plain, 4, &err);
    assert_true(tgi_file_open(&job.file, scratch_path("numbers"), &err));
    tgi_parallel(threads, NUMBERS, read_number, &job);
    tgi_threads_free(threads);
    tgi_file_close(&job.file);
    assert_memory_equal(job.found, numbers, sizeof numbers);
}

static void a_path_can_be_long_and_in_any_script(void **state) {
    (void)state;
    char folder[1024], path[1100];
    size_t length = (size_t)snprintf(folder, sizeof folder, "%s", scratch_path("deep"));
    for (int depth = 0; depth < 16; depth++) {
        length += (size_t)snprintf(folder + length, sizeof folder - length, "%s",
                                   depth ? "/моя модель 🙂 of many letters" : "");
        assert_int_equal(mkdir(folder, 0700), 0);
    }
    snprintf(path, sizeof path, "%s/веса.bin", folder);
    tg_error err = {0};
    assert_true(replace(path, "one", &err) && replace(path, "two", &err));
    assert_holds(path, "two");
    assert_true(tgi_is_folder(folder) && tgi_file_exists(path) && !tgi_is_folder(path));
    tgi_pool pool = {0};
    const char *name = NULL;
    assert_int_equal(tgi_folder_find(&pool, folder, ".bin", &name, &err), 1);
    assert_string_equal(name, "веса.bin");
    assert_string_equal(tgi_absolute_path(&pool, path, name, &err), path);
    tgi_pool_clear(&pool);

    static char too_long[2 * TGI_MAX_PATH];
    memset(too_long, 'n', sizeof too_long - 1);
    assert_false(replace(too_long, "x", &err));
    assert_error(&err, TG_ERROR_IO, "cannot write");
}

static void a_path_from_a_file_cannot_leave_its_folder(void **state) {
    (void)state;
    static const char *const inside[] = {"a", "./a", "a..b/..c", "a/b..", "onnx::MatMul_1"};
    static const char *const outside[] = {"", "/a", "..", "../a", "a/../../b", "a/..", ".. /a"};
    static const char *const outside_on_windows[] = {
        "..\\a", "a\\..\\..\\b", "a/..\\b", "\\a", "C:a", "C:\\a", "c:/a", "\\\\?\\C:\\a"};
    for (size_t i = 0; i < COUNT(inside); i++)
        assert_true(tgi_stays_in_folder(inside[i]));
    for (size_t i = 0; i < COUNT(outside); i++)
        assert_false(tgi_stays_in_folder(outside[i]));
    for (size_t i = 0; i < COUNT(outside_on_windows); i++)
        assert_int_equal(tgi_stays_in_folder(outside_on_windows[i]), !strchr(TGI_SEPARATORS, '\\'));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_notices_ends_and_changes),
        cmocka_unit_test(only_regular_files_are_read_or_replaced),
        posix_test(a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode),
        posix_test(a_write_protected_file_is_kept),
        posix_test(symlinks_are_followed_and_stay),
        posix_test(a_failed_write_leaves_the_old_file),
        cmocka_unit_test(the_longest_name_can_be_replaced),
        cmocka_unit_test(an_open_file_keeps_its_bytes_when_replaced_or_removed),
        cmocka_unit_test(threads_read_one_file_at_once),
        cmocka_unit_test(a_path_can_be_long_and_in_any_script),
        cmocka_unit_test(a_path_from_a_file_cannot_leave_its_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
