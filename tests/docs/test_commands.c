/* Every line of the pages' shell samples that starts with `tgraph`. */
#include "samples.h"
#include "scaffold.h"

#include "cli/harness.h"

enum { MAX_WORDS = 32, FOUND_A_DIFFERENCE = 1, DEVICE_FAILED = 7 };

static int save_files(void **state) {
    tg_arena *arena = tg_arena_new(NULL, NULL);
    const int status = enter_sample_folder(state);
    save_language_model(arena);
    save_onnx_layer(arena, "model.onnx");
    save_array("x.npy", RANDOM(arena, 2, 64));
    write_text("pipeline.json",
               "{\"resources\": {\"network\": \"model.onnx\"}, \"stages\": ["
               "{\"name\": \"x\", \"type\": \"source\", \"outputs\": \"f32[batch,64]\"},"
               "{\"name\": \"fc\", \"type\": \"model\", \"inputs\": \"x\", \"graph\": \"network\"},"
               "{\"name\": \"y\", \"type\": \"sink\", \"inputs\": \"fc\"}]}");
    tg_arena_free(arena);
    return status;
}

static void works(void **state) {
    const char *line = *state;
    char text[256];
    const char *words[MAX_WORDS + 1] = {0};
    snprintf(text, sizeof text, "%s", line);
    int count = 0;
    for (char *word = strtok(text, " '"); word && count < MAX_WORDS; word = strtok(NULL, " '"))
        words[count++] = word;

    const outcome result = finish_tgraph(start_tgraph(words, CAPTURED));
    if (result.status == DEVICE_FAILED && strstr(line, "--device")) {
        print_message("%s", result.errors);
        skip();
    }
    const bool may_differ = strstr(line, "compare") && strstr(line, "--precision fast");
    if (result.status != 0 && !(may_differ && result.status == FOUND_A_DIFFERENCE))
        fail_msg("status %d:\n%s%s", result.status, result.errors, result.out);
}

int main(void) {
    static char *const lines[] = {COMMAND_LINES};
    struct CMUnitTest tests[COUNT(lines)];
    for (size_t i = 0; i < COUNT(lines); i++)
        tests[i] =
            (struct CMUnitTest){.name = lines[i], .test_func = works, .initial_state = lines[i]};
    return cmocka_run_group_tests(tests, save_files, free_outcomes);
}
