/* A machine with no OpenCL. This is a program of its own, since the loader looks only once. */
#include "support/support.h"

#include "base/library.h"
#include "gpu/config.h"

#include <stdlib.h>

static void no_platform_is_an_error(void **state) {
    (void)state;
#ifndef TGI_HAS_OPENCL
    print_message("This build has no OpenCL back end.\n");
    skip();
#endif
    assert_int_equal(setenv("OCL_ICD_VENDORS", scratch_path("none"), 1), 0);
    assert_int_equal(unsetenv("OCL_ICD_FILENAMES"), 0);
    tg_error err = {0};
    assert_null(tg_device_new(&(tg_device_options){.name = "opencl"}, &err));
    assert_error(&err, TG_ERROR_DEVICE, "OpenCL");
}

static void a_missing_library_or_function_is_named(void **state) {
    (void)state;
    tg_error err = {0};
    const char *const names[] = {scratch_path("libabsent.so"), "libm.so.6", NULL};
    assert_null(tgi_library_open((const char *[]){names[0], NULL}, NULL, 0, NULL, &err));
    assert_error(&err, TG_ERROR_DEVICE, "libabsent.so");

    double (*functions[2])(double) = {0};
    const tgi_import imports[] = {{"floor", 0}, {"no_such_function", sizeof functions[0]}};
    assert_null(tgi_library_open(names, imports, 2, functions, &err));
    assert_error(&err, TG_ERROR_DEVICE, "no_such_function");

    tgi_library *library = tgi_library_open(names, imports, 1, functions, &err);
    assert_ok(&err);
    assert_true(functions[0](2.5) == 2);
    tgi_library_close(library);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_platform_is_an_error),
        cmocka_unit_test(a_missing_library_or_function_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
