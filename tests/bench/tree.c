/* Times the walk, and edits of large records and maps. */
#include "support/support.h"
#include "timing.h"

#include <stdio.h>

enum { LEAVES = 10000, KEYS = 100000 };

static tg_tree *make_model(tg_arena *arena, tg_error *err) {
    static const char *const names[] = {"q_proj", "k_proj", "v_proj", "o_proj", "up_proj"};
    tg_tensor *tensor = tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, 1), err);
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "layers", tg_list(arena, err), err);
    for (int i = 0; i < LEAVES; i++) {
        char path[64];
        snprintf(path, sizeof path, "layers.%d.%s.%s", i / 10, names[i / 2 % 5],
                 i % 2 ? "bias" : "weight");
        tg_tree_set(model, path, tg_parameter(arena, tensor, err), err);
    }
    return model;
}

static tg_visit_action count_leaf(void *count, const char *path, const tg_leaf *leaf) {
    (void)leaf;
    *(size_t *)count += path[0] != '\0';
    return TG_CONTINUE;
}

static void visit(void *model, tg_error *err) {
    size_t count = 0;
    tg_visit(model, &(tg_visitor){.leaf = count_leaf, .context = &count}, err);
    if (count != LEAVES)
        tg_fail(err, TG_ERROR_NOT_FOUND, "visited %zu leaves of %d", count, LEAVES);
}

typedef char key[20];

static void set_and_get(tg_tree *(*make)(tg_arena *, tg_error *), key *keys, tg_error *err) {
    tg_arena *arena = tg_arena_new(NULL, err);
    tg_tree *tree = make(arena, err);
    for (int i = 0; i < KEYS; i++)
        tg_tree_set(tree, keys[i], tg_mode(arena, true, err), err);
    for (int i = 0; i < KEYS; i++)
        tg_tree_get(tree, keys[i], err);
    tg_arena_free(arena);
}

static void edit_record(void *keys, tg_error *err) {
    set_and_get(tg_record, keys, err);
}

static void edit_map(void *keys, tg_error *err) {
    set_and_get(tg_sorted_map, keys, err);
}

int main(int argc, char **argv) {
    timing how = {.repetitions = 3};
    const option options[] = {TIMING_OPTIONS(how), {0}};
    const command program = {"bench_tree", "[OPTION]...",
                             "Prints microseconds: of a visit of 10,000 leaves with their paths, "
                             "and to set and get one of 100,000 keys.",
                             options};
    if (parse_command_line(&program, argc, argv))
        usage_error(&program, "it takes only options");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    key *keys = tg_arena_alloc(arena, KEYS * sizeof *keys, &err);
    uint64_t seed = 1;
    for (int i = 0; keys && i < KEYS; i++)
        snprintf(keys[i], sizeof keys[i], "%llx", (unsigned long long)random_bits(&seed));
    const work works[] = {
        {"visit", visit, make_model(arena, &err), 1, MICROSECONDS},
        {"record", edit_record, keys, KEYS, MICROSECONDS},
        {"map", edit_map, keys, KEYS, MICROSECONDS},
    };
    time_works(&how, works, COUNT(works), &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
