#include "support/support.h"

#include "models/language_model.h"

#include <stdio.h>
#include <string.h>

static config config_of(tg_arena *arena, const char *text, tg_error *err) {
    write_file(scratch_path("config.json"), text, strlen(text));
    return config_load(arena, scratch_path("."), "config.json", err);
}

/* A Llama without weights, whose config.json ends with `more`. */
static language_model llama_with(tg_arena *arena, const char *more, tg_error *err) {
    char text[512];
    snprintf(text, sizeof text,
             "{\"hidden_size\": 64, \"num_attention_heads\": 4, \"num_hidden_layers\": 2, %s}",
             more);
    return llama_open(arena, tg_record(arena, err), config_of(arena, text, err), err);
}

static void files_load_as_people_save_them(void **state) {
    tg_error err = {0};
    const config settings = config_of(
        *state, "\xEF\xBB\xBF{\r\n\"a\": 3.0, \"b\": null, \"c\": 1000000000000000019884624838656}",
        &err);
    assert_int_equal(config_size(settings, "a", REQUIRED, &err), 3);
    assert_int_equal(config_size(settings, "b", 7, &err), 7);
    assert_ok(&err);
}

static void bad_values_are_named(void **state) {
    tg_error err = {0};
    const config settings = config_of(*state, "{\"a\": \"3\", \"b\": 2.5, \"c\": 0}", &err);
    config_size(settings, "a", 1, &err);
    assert_error(&err, TG_ERROR_FORMAT, "\"a\": \"3\" should be a positive number");
    config_size(settings, "b", 1, &err);
    assert_error(&err, TG_ERROR_FORMAT, "\"b\": 2.5 should be a whole number");
    config_flag(settings, "c", false, &err);
    assert_error(&err, TG_ERROR_FORMAT, "should be true or false");
    config_size(settings, "d", REQUIRED, &err);
    assert_error(&err, TG_ERROR_FORMAT, "\"d\" is missing");
    config_of(*state, "{\"a\": 1,\n}", &err);
    assert_error(&err, TG_ERROR_FORMAT, "line 2");
}

static void the_rope_base_has_two_spellings(void **state) {
    tg_error err = {0};
    assert_true(llama_with(*state, "\"rope_theta\": 500", &err).rope.base == 500);
    const char *newer = "\"rope_parameters\": {\"rope_theta\": 600, \"rope_type\": \"default\"}";
    assert_true(llama_with(*state, newer, &err).rope.base == 600);
    assert_ok(&err);
}

static void what_is_not_implemented_is_refused(void **state) {
    static const char *const features[][2] = {
        {"\"hidden_act\": \"gelu\"", "hidden_act"},
        {"\"sliding_window\": 128", "sliding_window"},
        {"\"use_sliding_window\": true", "use_sliding_window"},
        {"\"partial_rotary_factor\": 0.5", "partial_rotary_factor"},
        {"\"rope_interleaved\": true", "rope_interleaved"},
        {"\"rope_scaling\": {\"type\": \"linear\", \"factor\": 2}", "linear"},
        {"\"rope_scaling\": {\"factor\": 2}", "rope_scaling"},
        {"\"rope_parameters\": {\"rope_type\": \"yarn\"}", "yarn"},
        {"\"rope_parameters\": {\"partial_rotary_factor\": 0.5}", "partial_rotary_factor"},
    };
    for (size_t i = 0; i < COUNT(features); i++) {
        tg_error err = {0};
        llama_with(*state, features[i][0], &err);
        assert_error(&err, TG_ERROR_UNSUPPORTED, features[i][1]);
    }
}

static void a_promised_bias_must_be_there(void **state) {
    tg_error err = {0};
    llama_with(*state, "\"attention_bias\": true", &err);
    assert_error(&err, TG_ERROR_FORMAT, "lack model.layers.0.self_attn.q_proj.bias");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(files_load_as_people_save_them),  arena_test(bad_values_are_named),
        arena_test(the_rope_base_has_two_spellings), arena_test(what_is_not_implemented_is_refused),
        arena_test(a_promised_bias_must_be_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
