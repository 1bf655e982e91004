/* Times the walk, and edits of large records and maps. Prints the best of several rounds. */
#include "base/system.h"
#include "support/support.h"

#include <stdio.h>

enum { LAYERS = 1000, KEYS = 100000 };

static tg_visit_action count_leaf(void *count, const char *path, const tg_leaf *leaf) {
    (void)leaf;
    *(size_t *)count += path[0] != '\0';
    return TG_CONTINUE;
}

static void time_walk(tg_arena *arena, tg_error *err) {
    static const char *const names[] = {"q_proj", "k_proj", "v_proj", "o_proj", "up_proj"};
    tg_tensor *tensor = tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, 1), err);
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "layers", tg_list(arena, err), err);
    for (int i = 0; i < LAYERS * 10; i++) {
        char path[64];
        snprintf(path, sizeof path, "layers.%d.%s.%s", i / 10, names[i / 2 % 5],
                 i % 2 ? "bias" : "weight");
        tg_tree_set(model, path, tg_parameter(arena, tensor, err), err);
    }
    double best = 1;
    size_t count = 0;
    for (int round = 0; round < 200; round++) {
        count = 0;
        const double start = tgi_seconds();
        tg_visit(model, &(tg_visitor){.leaf = count_leaf, .context = &count}, err);
        const double took = tgi_seconds() - start;
        best = took < best ? took : best;
    }
    printf("visit %zu leaves: %.3f ms\n", count, best * 1e3);
}

static void time_keys(const char *name, tg_tree *tree, tg_arena *arena, tg_error *err) {
    static char keys[KEYS][20];
    uint64_t seed = 1;
    for (int i = 0; i < KEYS; i++)
        snprintf(keys[i], sizeof keys[i], "%llx", (unsigned long long)random_bits(&seed));
    const double start = tgi_seconds();
    for (int i = 0; i < KEYS; i++)
        tg_tree_set(tree, keys[i], tg_mode(arena, true, err), err);
    const double middle = tgi_seconds();
    for (int i = 0; i < KEYS; i++)
        tg_tree_get(tree, keys[i], err);
    printf("%s of %d random keys: set %.2f us, get %.2f us each\n", name, KEYS,
           (middle - start) * 1e6 / KEYS, (tgi_seconds() - middle) * 1e6 / KEYS);
}

int main(void) {
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    time_walk(arena, &err);
    time_keys("record", tg_record(arena, &err), arena, &err);
    time_keys("map", tg_sorted_map(arena, &err), arena, &err);
    tg_arena_free(arena);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    return err.code != TG_OK;
}
