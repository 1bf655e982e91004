/* Pipelines that do not work, and large ones. */
#include "harness.h"

#include <stdio.h>

static const tg_pipeline_report *report_of(tg_arena *arena, const tg_pipeline *pipeline) {
    tg_error err = {0};
    const tg_pipeline_report *report = tg_pipeline_check(arena, pipeline, &err);
    assert_ok(&err);
    return report;
}

/* `expected` holds a stage and a part of the message for each problem. */
static void check_problems(const tg_pipeline_report *report, const char *const *expected) {
    assert_null(report->graph);
    for (int i = 0; i < report->problem_count; i++, expected += 2) {
        const tg_problem *problem = &report->problems[i];
        if (!*expected || strcmp(problem->stage, expected[0]) != 0 ||
            !strstr(problem->message, expected[1]))
            fail_msg("problem %d is %s: %s", i, problem->stage, problem->message);
    }
    assert_null(*expected);
}

static void every_problem_is_told_once_by_stage(void **state) {
    const tg_pipeline *pipeline = pipeline_of(
        *state,
        "{'resources': {'absent': 'absent.onnx', 'later': null, 'few': ['a', 'b']}, 'stages': ["
        "{'name': 'x', 'type': 'source', 'outputs': 'f32[1,3]'},"
        "{'name': 'lost', 'type': 'softmax', 'inputs': 'nowhere'},"
        "{'name': 'after', 'type': 'top_k', 'inputs': 'lost', 'k': 1},"
        "{'name': 'index', 'type': 'sink', 'inputs': ['after.2', 'after.1', "
        "'x.99999999999999999999']},"
        "{'name': 'misfit', 'type': 'model', 'inputs': 'x', 'graph': 'net'},"
        "{'name': 'quiet', 'type': 'resize', 'inputs': 'misfit', 'shorter': 4},"
        "{'name': 'a', 'type': 'softmax', 'inputs': 'c'},"
        "{'name': 'b', 'type': 'softmax', 'inputs': 'a'},"
        "{'name': 'c', 'type': 'softmax', 'inputs': 'b'},"
        "{'name': 'self', 'type': 'pool', 'inputs': ['self', 'self']},"
        "{'name': 'odd', 'type': 'blur', 'inputs': 'x', 'radius': 3},"
        "{'name': 'still', 'type': 'sink', 'inputs': ['odd.7', 'c', 'unread.3']},"
        "{'name': 'options', 'type': 'top_k', 'inputs': 'x', 'kk': 1, 'axis': 0.5},"
        "{'name': 'unnamed', 'type': 'model', 'inputs': 'x', 'graph': 'other'},"
        "{'name': 'unread', 'type': 'model', 'inputs': 'x', 'graph': 'absent'},"
        "{'name': 'again', 'type': 'model', 'inputs': 'x', 'graph': 'absent'},"
        "{'name': 'host', 'type': 'sink', 'inputs': 'x', 'callback': 'later'},"
        "{'name': 'crowded', 'type': 'model', 'inputs': ['x', 'x'], 'graph': 'net'},"
        "{'name': 'axis', 'type': 'softmax', 'inputs': 'x', 'axis': 2},"
        "{'name': 'top', 'type': 'top_k', 'inputs': 'x', 'k': 1},"
        "{'name': 'names', 'type': 'sink', 'inputs': 'top.1', 'labels': 'few'},"
        "{'name': 'top', 'type': 'sink'},"
        "{'name': 'dot.ted', 'type': 'sink', 'inputs': 'names'}]}",
        TG_RESOURCES({"net", .graph = small_model(*state, 1, NULL)}));
    const tg_pipeline_report *report = report_of(*state, pipeline);
    /* clang-format off */
    check_problems(report, TG_NAMES(
        "lost", "\"nowhere\" is no stage",
        "index", "\"after.2\" does not exist: that stage has 2 outputs",
        "index", "that stage has 1 output",
        "misfit", "\"x\" must be f32[1,2], not f32[1,3]",
        "a", "cycle: a -> b -> c -> a",
        "self", "cycle: self -> self",
        "odd", "there is no type \"blur\"; there are source, model",
        "options", "there is no option \"kk\"; top_k has k, axis",
        "options", "\"axis\" must be a whole number",
        "options", "it needs the option \"k\"",
        "unnamed", "there is no resource \"other\"",
        "unread", "absent.onnx",
        "host", "\"later\" must be supplied as a callback",
        "crowded", "inputs must be 1, not 2",
        "axis", "f32[1,3]",
        "names", "2 labels, for 3 classes",
        "top", "an earlier stage has this name",
        "top", "inputs must be at least 1, not 0",
        "dot.ted", "dot",
        "dot.ted", "that stage has 0 outputs"));
    /* clang-format on */
    assert_int_equal(report->stages[2].count, 0);
    assert_int_equal(report->stages[19].count, 2);
    tg_error err = {0};
    assert_null(tg_pipeline_graph(pipeline, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND,
                 "20 problems:\nlost: the input \"nowhere\" is no stage\nindex: ");
}

static void bad_values_are_named(void **state) {
    static const char *const cases[][2] = {
        {"'source', 'outputs': 'f33[2]'", "such as"},
        {"'source', 'outputs': 'f32[2'", "such as"},
        {"'source', 'outputs': 'f32[2,]'", "such as"},
        {"'source', 'outputs': 'f32[-1]'", "such as"},
        {"'source', 'outputs': 'f32[2x]'", "such as"},
        {"'source', 'outputs': 'f32[n+1]'", "such as"},
        {"'source', 'outputs': 'f32[1] f32[1]'", "such as"},
        {"'source', 'outputs': 'f32[1,1,1,1,1,1,1,1,1]'", "such as"},
        {"'source', 'outputs': 'f32[99999999999999999999]'", "such as"},
        {"'source', 'outputs': 3", "such as"},
        {"'source', 'outputs': 'f32[4294967296,4294967296]', 'callback': 'host'", "f32[4294967296"},
        {"'source', 'outputs': 'f32[h,time]', 'callback': 'host'", "\"time\" must come from"},
        {"'callback', 'inputs': 'x', 'outputs': 'u8[w], u8[n]', 'callback': 'host'", "\"n\" must"},
        {"'resize', 'inputs': 'x', 'size': [1, 2, 3]", "[height, width]"},
        {"'resize', 'inputs': 'x', 'size': 8, 'filter': 'lanczos'", "one of bilinear, bicubic"},
        {"'resize', 'inputs': 'x', 'size': 8, 'shorter': 8", "either a size or a shorter side"},
        {"'resize', 'inputs': 'x', 'size': 8, 'crop': 9", "fit the picture"},
        {"'resize', 'inputs': 'x', 'shorter': '8'", "a whole number above 0"},
        {"'crop', 'inputs': 'x', 'size': 1, 'round_down': 2", "true or false"},
        {"'normalize', 'inputs': 'x', 'mean': [1, 2]", "one for each channel"},
        {"'normalize', 'inputs': 'x', 'mean': []", "a list"},
        {"'normalize', 'inputs': 'x', 'mean': [1, 2, 3], 'deviation': 1", "as many"},
        {"'normalize', 'inputs': 'x', 'deviation': 0", "above 0"},
        {"'log_mel', 'inputs': 'x', 'floor': 0", "above 0"},
        {"'log_mel', 'inputs': 'x'", "sound must be floats"},
        {"'top_k', 'inputs': 'x', 'k': 1e300", "a whole number"},
        {"'pool', 'inputs': ['x', 'x']", "the mask"},
        {"'pool', 'inputs': ['x', 'x'], 'axis': 40", "no axis 40"},
        {"'pool', 'inputs': ['x', 'x'], 'axis': -2147483647", "no axis -2147483647"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        char text[400];
        snprintf(text, sizeof text,
                 "{'stages': [{'name': 'x', 'type': 'source', 'outputs': 'u8[h,w,3]'},"
                 "{'name': 'b', 'type': %s}, {'name': 'y', 'type': 'sink', 'inputs': 'b'}]}",
                 cases[i][0]);
        tg_pipeline *pipeline = pipeline_of(*state, text, NULL);
        tg_pipeline_set_resource(pipeline, &(tg_resource){"host", .callback = never_called}, NULL);
        check_problems(report_of(*state, pipeline), TG_NAMES("b", cases[i][1]));
    }
    check_problems(report_of(*state, pipeline_of(*state, "{'stages': []}", NULL)),
                   TG_NAMES("", "no sink"));
}

enum { MANY = 10000 };

/* Each stage reads the next, and the first one reads the sink or the source. */
static tg_pipeline *long_chain(tg_arena *arena, const char *end, const char *also) {
    tg_error err = {0};
    tg_pipeline *pipeline = tg_pipeline_new(NULL, &err);
    tg_pipeline_add_stage(pipeline, &(tg_stage){"y", "sink", TG_NAMES("s0")}, &err);
    for (int i = 0; i < MANY; i++) {
        char name[16], next[16];
        snprintf(name, sizeof name, "s%d", i);
        snprintf(next, sizeof next, "s%d", i + 1);
        tg_pipeline_add_stage(
            pipeline,
            &(tg_stage){name, also ? "pool" : "softmax", TG_NAMES(i + 1 < MANY ? next : end, also)},
            &err);
    }
    tg_pipeline_add_stage(
        pipeline, &(tg_stage){"x", "source", NULL, TG_OPTIONS({"outputs", .text = "f32[2]"})},
        &err);
    return kept_pipeline(arena, pipeline, &err);
}

static void ten_thousand_stages(void **state) {
    tg_error err = {0};
    const tg_pipeline *chain = long_chain(*state, "x", NULL);
    assert_int_equal(tg_graph_node_count(graph_of(*state, chain)), MANY + 1);
    tg_pipeline_save(chain, scratch_path("long.json"), &err);
    assert_true(tg_pipeline_equal(
        chain,
        kept_pipeline(*state, tg_pipeline_load(scratch_path("long.json"), NULL, &err), &err)));
    check_problems(report_of(*state, long_chain(*state, "s0", "s0")),
                   TG_NAMES("s0", "s0 -> s9999 -> s9998"));
    assert_int_equal(report_of(*state, long_chain(*state, "x", "nowhere"))->problem_count, MANY);
}

/* A short window leaves most of each table zero, and so is quick. */
static void tables_that_would_take_gigabytes_are_refused(void **state) {
    tg_error err = {0};
    tg_pipeline *pipeline = pipeline_of(
        *state, "{'stages': [{'name': 'x', 'type': 'source', 'outputs': 'f32[samples]'}]}", NULL);
    for (char name[] = "a"; *name < 'x'; ++*name)
        tg_pipeline_add_stage(
            pipeline,
            &(tg_stage){name, "stft", TG_NAMES("x"), TG_OPTIONS({"size", 6400}, {"window", 2})},
            &err);
    assert_null(tg_pipeline_graph(pipeline, &err));
    assert_error(&err, TG_ERROR_LIMIT, "b takes the stages' tables past 300 MB");
}

static void missing_arguments_are_refused(void **state) {
    tg_error err = {0};
    tg_pipeline *pipeline = kept_pipeline(*state, tg_pipeline_new(NULL, &err), &err);
    assert_false(tg_pipeline_add_stage(pipeline, &(tg_stage){"x"}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "type is NULL");
    assert_false(tg_pipeline_set_resource(
        pipeline, &(tg_resource){"x", "path", .labels = TG_NAMES("a")}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "several things");
    assert_null(tg_pipeline_check(NULL, pipeline, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "arena is NULL");
    assert_false(tg_pipeline_graph(NULL, NULL) || tg_pipeline_clone(NULL, NULL) ||
                 tg_pipeline_load(NULL, NULL, NULL) || tg_pipeline_save(NULL, "x", NULL) ||
                 tg_pipeline_stage_at(pipeline, -1) || tg_pipeline_resource_at(NULL, 0));
    tg_pipeline_add_stage(
        pipeline, &(tg_stage){"y", "sink", NULL, TG_OPTIONS({"labels", 1}, {"labels", 1})}, &err);
    check_problems(report_of(*state, pipeline),
                   TG_NAMES("y", "the name of a resource", "y", "given twice", "y", "at least 1"));
    assert_false(tg_pipeline_save(pipeline, scratch_path("twice.json"), &err));
    assert_error(&err, TG_ERROR_FORMAT, "duplicate");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_problem_is_told_once_by_stage),
        arena_test(bad_values_are_named),
        arena_test(ten_thousand_stages),
        arena_test(tables_that_would_take_gigabytes_are_refused),
        arena_test(missing_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
