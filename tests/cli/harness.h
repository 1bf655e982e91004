/* Runs the real program, which $TGRAPH names, in a scratch folder. */
#ifndef TESTS_CLI_HARNESS_H
#define TESTS_CLI_HARNESS_H

#include "support/shorthand.h"

#include <jansson.h>
#include <sys/types.h>

/* Valid until the next run. */
typedef struct outcome {
    int status; /* or minus the signal that ended it */
    const char *out, *errors;
} outcome;

#define WORDS(...) ((const char *const[]){"tgraph", __VA_ARGS__, NULL})

/* Checks the exit status. */
#define tgraph(status, ...) expect_status(status, WORDS(__VA_ARGS__), HERE)
outcome expect_status(int status, const char *const *words, place where);

/* It fails with `status`, says `text` on stderr, and prints no data. */
#define refuses(status, text, ...) expect_refusal(status, text, WORDS(__VA_ARGS__), HERE)
void expect_refusal(int status, const char *text, const char *const *words, place where);

/* What it prints, parsed. Valid until the next such call. */
#define tgraph_json(status, ...) parse_output(tgraph(status, __VA_ARGS__, "--json"))
const json_t *parse_output(outcome result);
/* The value at a path such as "outputs/0/name", which must be there. */
const json_t *json_at(const json_t *root, const char *path);
#define text_at(root, path) json_string_value(json_at(root, path))
#define number_at(root, path) json_number_value(json_at(root, path))

/* For stdout, a descriptor of the caller's or one of these. */
enum { CAPTURED = -1, CLOSED = -2 };
pid_t start_tgraph(const char *const *words, int out);
int wait_for_tgraph(pid_t child);
outcome finish_tgraph(pid_t child);

#define assert_has(text, part) check_has(text, part, HERE)
void check_has(const char *text, const char *part, place where);

/* The caller frees it. */
char *read_text(const char *path);
int count_entries(const char *folder);

void save_array(const char *path, tg_view values);
tg_view load_array(tg_arena *arena, const char *path);
void save_trace(tg_trace *trace, const char *path);
/* Two layers, "fc1" [32, 64] and "fc2" [8, 32]. */
tg_tree *make_mlp(tg_arena *arena);
/* From "x" [batch, 64] to "y" [batch, 8], with the weights under "model". */
void save_mlp(const tg_tree *weights, const char *path);
/* Sums "x" f32[rows,3] over the axes in its input "axes" i64[1], as "y". */
void save_onnx_sum(const char *path);

/* For cmocka's groups. */
int enter_scratch_folder(void **state);
int free_outcomes(void **state);

#endif
