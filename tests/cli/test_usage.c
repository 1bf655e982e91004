#include "harness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const commands[] = {"inspect",  "run",     "bench",  "compare",
                                       "quantize", "convert", "devices"};

static void test_help_and_version_are_data(void **state) {
    (void)state;
    const outcome overview = tgraph(0, "--help");
    assert_string_equal(overview.errors, "");
    for (size_t i = 0; i < COUNT(commands); i++)
        assert_has(overview.out, commands[i]);
    assert_has(tgraph(0, "run", "absent.onnx", "-h").out, "Usage: tgraph run");
    assert_has(tgraph(0, "--version").out, tg_version());
}

/* The options that `text` names, as the keys of an object. */
static json_t *options_in(const char *text, size_t length) {
    json_t *options = json_object();
    for (const char *at = text; (at = strstr(at, "--")) && at < text + length; at += 2) {
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)strspn(at, "-abcdefghijklmnopqrstuvwxyz"), at);
        json_object_set_new(options, name, json_true());
    }
    return options;
}

static void assert_same_options(json_t *manual, json_t *help) {
    if (!json_equal(manual, help))
        fail_msg("the manual has %s, and the help %s", json_dumps(manual, JSON_SORT_KEYS),
                 json_dumps(help, JSON_SORT_KEYS));
    json_decref(manual);
    json_decref(help);
}

static void test_the_manual_names_the_options_of_the_help(void **state) {
    (void)state;
    char *manual = read_text(getenv("TGRAPH_MANUAL"));
    size_t length = 0;
    for (const char *c = manual; *c; c++)
        if (*c != '\\')
            manual[length++] = *c;
    manual[length] = '\0';

    const char *overview = tgraph(0, "--help").out;
    json_t *all = options_in(overview, strlen(overview));
    for (size_t i = 0; i < COUNT(commands); i++) {
        char heading[32];
        snprintf(heading, sizeof heading, ".SY \"tgraph %s\"", commands[i]);
        assert_has(manual, heading);
        const char *synopsis = strstr(manual, heading);
        const char *help = tgraph(0, commands[i], "--help").out;
        json_t *own = options_in(help, strlen(help));
        json_object_update(all, own);
        json_object_del(own, "--help");
        assert_same_options(options_in(synopsis, (size_t)(strstr(synopsis, ".YS") - synopsis)),
                            own);
    }
    const char *section = strstr(manual, ".SH OPTIONS");
    assert_same_options(options_in(section, (size_t)(strstr(section, "\n.SH") - section)), all);
    free(manual);
}

static void test_wrong_usage(void **state) {
    (void)state;
    refuses(2, "name a command", NULL);
    refuses(2, "there is no command frob", "frob");
    refuses(2, "run needs FILE", "run");
    refuses(2, "convert needs FILE DESTINATION", "convert", "a");
    refuses(2, "did not expect \"b\"", "run", "a", "b");
    refuses(2, "run has no option --dot", "run", "a", "--dot");
    refuses(2, "run has no option -xy", "run", "-xy", "a");
    refuses(2, "--input needs a value", "run", "a", "--input");
    refuses(2, "--input takes NAME=FILE.npy, not \"x.npy\"", "run", "a", "--input", "x.npy");
    refuses(2, "names \"x\" twice", "run", "a", "--input", "x=a", "--input=x=b");
    refuses(2, "--output takes DIR", "run", "a", "--output", "");
    refuses(2, "--size takes a whole number", "bench", "a", "--size", "n=-1");
    refuses(2, "--threads takes a whole number", "bench", "a", "--threads", "2x");
    refuses(2, "--precision takes default", "run", "a", "--precision", "high");
    refuses(2, "too many times", "run", "a", "--device", "cpu", "--device", "cpu");
    refuses(2, "--tolerance takes", "compare", "a", "--tolerance", "nan");
    refuses(2, "exclude each other", "inspect", "a", "--json", "--dot");
    refuses(3, "--json", "inspect", "--", "--json");
}

static void test_broken_files_are_named_for_what_they_are(void **state) {
    (void)state;
    const char *const names[] = {"lfs.safetensors", "lfs.npy", "lfs.onnx"};
    for (size_t i = 0; i < COUNT(names) - !HAS_ONNX; i++) {
        write_text(names[i], "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
        refuses(4, "Git LFS", "inspect", names[i]);
    }
    refuses(3, "absent.onnx", "run", "absent.onnx");
    refuses(3, "red\\x1b[31m\\x0a", "inspect", "red\x1b[31m\n");
#ifndef _WIN32 /* whose arguments are characters, not bytes */
    refuses(3, "red\\xff", "inspect", "red\xff");
#endif
}

static void test_devices(void **state) {
    (void)state;
    assert_has(tgraph(0, "devices").out, "thread");
    assert_string_equal(text_at(tgraph_json(0, "devices"), "devices/0/name"), "cpu");
}

#ifndef _WIN32
static void assert_cannot_print(int out) {
    const outcome result = finish_tgraph(start_tgraph(WORDS("run", "--help"), out));
    assert_int_equal(result.status, 3);
    assert_has(result.errors, "cannot write to standard output");
}

static void test_a_closed_stdout_is_an_error(void **state) {
    (void)state;
    assert_cannot_print(CLOSED);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    assert_cannot_print(ends[1]);
    close(ends[1]);
}

static void test_a_full_stdout_is_an_error(void **state) {
    (void)state;
    const int full = open("/dev/full", O_WRONLY);
    if (full < 0)
        skip();
    assert_cannot_print(full);
    close(full);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_help_and_version_are_data),
        cmocka_unit_test(test_the_manual_names_the_options_of_the_help),
        cmocka_unit_test(test_wrong_usage),
        cmocka_unit_test(test_broken_files_are_named_for_what_they_are),
        cmocka_unit_test(test_devices),
        posix_test(test_a_closed_stdout_is_an_error),
        posix_test(test_a_full_stdout_is_an_error),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
