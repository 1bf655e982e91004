/* What only Windows has. */
#include "base/replacing.h"

#include "base/os.h"
#include "base/threads.h"
#include "base/windows/path.h"

#include <math.h>
#include <string.h>

static const tg_allocator plain;

static void paths_take_both_slashes_and_drives(void **state) {
    (void)state;
    assert_int_equal(tgi_folder_length("C:a"), 2);
    assert_int_equal(tgi_folder_length("C:\\a/b\\c"), 7);
    tg_error err = {0};
    tgi_pool pool = {0};
    assert_string_equal(tgi_absolute_path(&pool, "C:\\a\\b", "..\\c/d", &err), "C:/a/../c/d");
    assert_string_equal(tgi_absolute_path(&pool, "C:\\a\\b", "D:\\e", &err), "D:/e");
    wchar_t wide[TGI_WIDE_SIZE];
    assert_true(tgi_wide_path("//host/share/a/../b", wide));
    assert_int_equal(wcscmp(wide, L"\\\\?\\UNC\\host\\share\\b"), 0);

    assert_int_equal(mkdir(scratch_path("sub"), 0700), 0);
    assert_true(replace(scratch_path("sub\\file"), "x", &err));
    assert_holds(scratch_path("sub/../sub\\.\\FILE"), "x");
    assert_holds(tgi_pool_format(&pool, &err, "\\\\?\\%s", scratch_path("sub/file")), "x");
    assert_int_equal(chdir(scratch_path("sub")), 0);
    assert_true(replace(tgi_pool_format(&pool, &err, "%.2sfile", scratch_path("")), "y", &err));
    assert_holds("file", "y");
    const char *whole = tgi_absolute_path(&pool, "", "file", &err);
    assert_string_equal(whole, scratch_path("sub/file"));
    const char *from_root = tgi_pool_format(&pool, &err, "\\%s", whole + 3);
    assert_string_equal(tgi_absolute_path(&pool, "", from_root, &err), whole);
    const char *on_drive = tgi_pool_format(&pool, &err, "%.2sother", whole);
    assert_string_equal(tgi_absolute_path(&pool, on_drive, "file", &err), whole);
    tgi_pool_clear(&pool);
}

static void a_path_in_a_code_page_is_refused(void **state) {
    (void)state;
    tg_error err = {0};
    assert_false(tgi_file_open(&(tgi_file){0}, "caf\xe9.onnx", &err));
    assert_error(&err, TG_ERROR_IO, "the path is not UTF-8");
}

static void a_read_only_or_locked_file_is_kept(void **state) {
    (void)state;
    tg_error err = {0};
    const char *path = scratch_path("kept");
    wchar_t wide[TGI_WIDE_SIZE];
    write_file(path, "old", 3);
    assert_true(tgi_wide_path(path, wide) && SetFileAttributesW(wide, FILE_ATTRIBUTE_READONLY));
    assert_false(replace(path, "new", &err));
    assert_error(&err, TG_ERROR_IO, "cannot write");
    assert_true(SetFileAttributesW(wide, FILE_ATTRIBUTE_NORMAL));

    FILE *holder = fopen(path, "rb"); /* which lets nobody rename it */
    assert_false(replace(path, "new", &err));
    assert_error(&err, TG_ERROR_IO, "cannot replace");
    fclose(holder);
    assert_holds(path, "old");
    assert_true(tgi_wide_path(scratch_path(".tgraph-*"), wide));
    assert_int_equal(_wfindfirst(wide, &(struct _wfinddata_t){0}), -1);
}

static void the_affinity_mask_limits_the_cores(void **state) {
    (void)state;
    DWORD_PTR allowed = 0, all = 0;
    assert_true(GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all));
    assert_true(SetProcessAffinityMask(GetCurrentProcess(), allowed & -allowed));
    const int cores = tgi_usable_cores();
    assert_true(SetProcessAffinityMask(GetCurrentProcess(), allowed));
    assert_int_equal(cores, 1);
}

static void do_nothing(void *context, int64_t task, int worker) {
    (void)context, (void)task, (void)worker;
}

static double busy_seconds(void) {
    FILETIME unused, kernel, user;
    assert_true(GetProcessTimes(GetCurrentProcess(), &unused, &unused, &kernel, &user));
    return 1e-7 * (kernel.dwLowDateTime + user.dwLowDateTime);
}

static void an_idle_pool_sleeps(void **state) {
    (void)state;
    tgi_threads *threads = tgi_threads_new(&plain, 4, &(tg_error){0});
    tgi_parallel(threads, 100, do_nothing, NULL);
    const double before = busy_seconds();
    Sleep(300);
    assert_true(busy_seconds() - before < 0.1);
    tgi_threads_free(threads);
}

static uint16_t swap_x87_mode(uint16_t mode) {
    uint16_t old = 0;
    __asm__ volatile("fnstcw %0; fldcw %1" : "=m"(old) : "m"(mode));
    return old;
}

/* Direct3D 9 leaves a thread so. */
static void a_hosts_x87_mode_changes_no_result(void **state) {
    (void)state;
    enum { SINGLE_PRECISION = 0x007f };
    volatile double x = 0.7;
    volatile double expected = exp(x);
    const uint16_t usual = swap_x87_mode(SINGLE_PRECISION);
    const uint64_t saved = tgi_float_mode_enter();
    volatile double inside = exp(x);
    tgi_float_mode_leave(saved);
    assert_int_equal(swap_x87_mode(usual), SINGLE_PRECISION);
    assert_true(inside == expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_take_both_slashes_and_drives),
        cmocka_unit_test(a_path_in_a_code_page_is_refused),
        cmocka_unit_test(a_read_only_or_locked_file_is_kept),
        cmocka_unit_test(the_affinity_mask_limits_the_cores),
        cmocka_unit_test(an_idle_pool_sleeps),
        cmocka_unit_test(a_hosts_x87_mode_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
