#include "tree/fixtures.h"

#include <stdio.h>
#include <string.h>

typedef struct linear {
    tg_tensor *weight, *bias;
} linear;

typedef struct network {
    linear stem[2];
    linear *blocks;
    int block_count;
    linear *head;
    tg_tree *table;
    tg_tensor *statistics[2];
    tg_tensor *fixed;
    int16_t shift;
    uint8_t levels;
    float dropout;
    bool causal, training;
    const char *activation;
} network;

TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER),
          TG_OPTIONAL_FIELD(linear, bias, TG_AS_PARAMETER));

TG_STRUCT(network_type, network, TG_ARRAY_FIELD(network, stem, TG_AS_STRUCT(linear_type)),
          TG_LIST_FIELD(network, blocks, block_count, TG_AS_STRUCT(linear_type)),
          TG_FIELD(network, head, TG_AS_POINTER_TO(linear_type)),
          TG_FIELD(network, table, TG_AS_TREE), TG_ARRAY_FIELD(network, statistics, TG_AS_BUFFER),
          TG_FIELD(network, fixed, TG_AS_FROZEN), TG_FIELD(network, shift, TG_AS_INT),
          TG_FIELD(network, levels, TG_AS_UNSIGNED), TG_FIELD(network, dropout, TG_AS_FLOAT),
          TG_FIELD(network, causal, TG_AS_BOOL), TG_FIELD(network, training, TG_AS_MODE),
          TG_FIELD(network, activation, TG_AS_STRING));

static network empty_network(linear *block) {
    *block = (linear){0};
    return (network){.blocks = block,
                     .block_count = 1,
                     .shift = -3,
                     .levels = 200,
                     .dropout = 0.1F,
                     .causal = true,
                     .activation = "gelu"};
}

static network full_network(tg_arena *arena, linear *block, tg_error *err) {
    network net = empty_network(block);
    net.stem[0].weight = filled(arena, 4, 1, err);
    net.stem[0].bias = filled(arena, 2, 2, err);
    net.stem[1].weight = filled(arena, 4, 3, err);
    block->weight = net.stem[0].weight;
    net.table = quantized_layer(arena, (tg_quant){TG_QUANT_AFFINE, 4, 64}, err);
    net.statistics[0] = filled(arena, 1, 4, err);
    net.statistics[1] = filled(arena, 1, 5, err);
    net.fixed = filled(arena, 1, 6, err);
    return net;
}

static void a_struct_is_walked_like_its_copy(void **state) {
    tg_error err = {0};
    linear block;
    network net = full_network(*state, &block, &err);
    const tg_tree view = tg_struct_view(&network_type, &net);
    assert_string_equal(
        events_of(&view),
        "record12{ stem:list2{ stem.0:record2{ stem.0.weight:parameter stem.0.bias:parameter } "
        "stem.1:record2{ stem.1.weight:parameter stem.1.bias:optional0{ } } } blocks:list1{ "
        "blocks.0:record2{ blocks.0.weight:parameter blocks.0.bias:optional0{ } } } "
        "head:optional0{ } table:record4{ table.weight:buffer table.scales:buffer "
        "table.biases:buffer table.quant:static } statistics:list2{ statistics.0:buffer "
        "statistics.1:buffer } fixed:frozen shift:static levels:static dropout:static "
        "causal:static training:eval activation:static }");
    const tg_tree *copy = tg_tree_copy(*state, &view, &err);
    assert_true(tg_tree_same_structure(&view, copy, &err));
    assert_int_equal(tg_tree_hash(&view, &err), tg_tree_hash(copy, &err));
    assert_true(tg_tree_static(copy, "shift", &err).integer == -3);
    assert_int_equal(tg_tree_static(copy, "levels", &err).integer, 200);
    assert_true(tg_tree_static(copy, "dropout", &err).real == 0.1F);
    assert_true(tg_tree_static(copy, "causal", &err).boolean);
    assert_string_equal(tg_tree_static(copy, "activation", &err).string, "gelu");

    net.head = &net.stem[1];
    net.block_count = 0;
    assert_true(first_value(&view, "head.weight") == 3);
    assert_int_equal(tg_tree_kind(&view, "blocks.0"), TG_NO_KIND);
    assert_ok(&err);
}

static void parts_know_their_paths(void **state) {
    tg_error err = {0};
    static linear blocks[300];
    network net = full_network(*state, blocks, &err);
    net.block_count = COUNT(blocks);
    tg_tree scratch = tg_struct_view(&network_type, &net);
    const tg_tree view = scratch;
    tg_tree_find(&scratch, "blocks", &scratch);
    const tg_tree kept = *tg_tree_find(&scratch, "299", &scratch);
    memset(&scratch, 0xff, sizeof scratch);
    assert_string_equal(path_of(&kept), "blocks.299");
    tg_tree_tensor(&kept, "weight", &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "blocks.299.weight is missing");
    blocks[299].weight = net.fixed;
    assert_true(first_value(&kept, "weight") == 6);
    tg_tree_find(&kept, "weight", &scratch);
    blocks[299].weight = NULL;
    assert_int_equal(tg_tree_kind(&scratch, NULL), TG_NO_KIND);

    assert_string_equal(path_of(tg_tree_find(&view, "table.scales", &scratch)), "table.scales");
    assert_ptr_equal(tg_tree_get(&view, "table", &err), net.table);
    assert_null(tg_tree_find(&view, "stem", NULL));
    tg_tree_get(&view, "stem", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "use tg_tree_find");
}

static void structure_changes_only_in_owned_parts(void **state) {
    tg_error err = {0};
    linear block;
    network net = full_network(*state, &block, &err);
    tg_tree view = tg_struct_view(&network_type, &net);
    add_parameter(*state, &view, "table.bias", 2, 0, &err);
    assert_int_equal(tg_tree_kind(net.table, "bias"), TG_PARAMETER);
    add_parameter(*state, &view, "stem.0.weight", 2, 0, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "C struct is fixed");
    tg_tree_freeze(&view, "table|stem.1", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "stem.1.weight lies in a C struct");
    assert_false(tg_tree_leaf(net.table, "bias", &err).frozen);
    assert_true(tg_tree_freeze(&view, "table|fixed", &err));

    tg_tree *owner = tg_record(*state, &err);
    tg_tree_set(owner, "net", &view, &err);
    assert_ptr_equal(tg_tree_tensor(owner, "net.fixed", &err), net.fixed);
    tg_tree_set_training(&view, NULL, true, &err);
    assert_true(net.training);
    assert_false(tg_tree_static(owner, "net.training", &err).boolean);
    assert_ok(&err);
}

static void load_and_train(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    const tg_arena_options options = {.allocator = allocator};
    tg_arena *first = tg_arena_new(&options, err);
    tg_arena *second = tg_arena_new(&options, err);
    linear blocks[2];
    network saved = full_network(first, &blocks[0], err);
    network net = empty_network(&blocks[1]);
    const tg_tree source = tg_struct_view(&network_type, &saved);
    tg_tree view = tg_struct_view(&network_type, &net);
    if (!tg_tree_load_into(second, &view, &source, err))
        assert_string_equal(leaves_of(&view), "");
    const bool same = tg_tree_same_structure(&view, &source, err);
    tg_arena_free(first);
    if (tg_tree_make_mutable(second, &view, err)) {
        assert_true(same);
        assert_true(tg_tensor_is_mutable(net.stem[0].weight));
        assert_ptr_equal(net.stem[0].weight, blocks[1].weight);
        assert_false(tg_tensor_is_mutable(net.fixed));
        assert_null(net.stem[1].bias);
        assert_true(first_value(&view, "stem.0.bias") == 2);
        assert_true(first_value(&view, "table.scales") == 0);
    }
    tg_arena_free(second);
}

static void loading_fills_null_pointers(void **state) {
    assert_true(fail_each_allocation(load_and_train, NULL) > 20);
    tg_error err = {0};
    linear layer = {0};
    tg_tree view = tg_struct_view(&linear_type, &layer);
    tg_tree *source = tg_record(*state, &err);
    add_parameter(*state, source, "bias", 1, 0, &err);
    tg_tree_load_into(*state, &view, source, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "weight is missing from the source");
    source = quantized_layer(*state, (tg_quant){TG_QUANT_AFFINE, 4, 64}, &err);
    tg_tree_load_into(*state, &view, source, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "scales has no place");
    assert_true(!layer.weight && !layer.bias);
}

static void a_loaded_tree_keeps_its_tag(void **state) {
    tg_error err = {0};
    linear blocks[2];
    network saved = full_network(*state, &blocks[0], &err);
    saved.table = tg_optional(*state, tg_variant(*state, "shared", saved.table, &err), &err);
    network loaded = empty_network(&blocks[1]);
    const tg_tree source = tg_struct_view(&network_type, &saved);
    tg_tree view = tg_struct_view(&network_type, &loaded);
    linear head = {0};
    loaded.head = saved.head ? &head : NULL;
    tg_tree_load_into(*state, &view, &source, &err);
    assert_ok(&err);
    assert_non_null(strstr(events_of(&view), "shared"));
    assert_true(tg_tree_same_structure(&view, &source, &err));
}

typedef struct experts {
    int count;
    const char *prefix;
    tg_tensor *tensors[3];
} experts;

static void visit_experts(void *object, tg_reporter *reporter) {
    experts *self = object;
    for (int i = 0; i < self->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%d", self->prefix, i);
        TG_REPORT(reporter, name, self->tensors[i], TG_AS_PARAMETER);
    }
    TG_REPORT_LIST(reporter, "rest", self->tensors + self->count, 3 - self->count, TG_AS_ARRAY);
}

static void a_callback_reports_fields(void **state) {
    static const tg_struct_type type = TG_TYPE_OF_VISIT(experts, visit_experts);
    tg_error err = {0};
    experts object = {2, "e", {filled(*state, 1, 1, &err), NULL, filled(*state, 1, 3, &err)}};
    const tg_tree view = tg_struct_view(&type, &object);
    assert_string_equal(events_of(&view),
                        "record3{ e0:parameter e1:optional0{ } rest:list1{ rest.0:array } }");
    tg_tree scratch;
    assert_string_equal(path_of(tg_tree_find(&view, "e0", &scratch)), "e0");
    assert_true(first_value(&view, "rest.0") == 3);
    object.prefix = "a.";
    tg_tree_copy(*state, &view, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "\"a.0\" is empty or has a dot");
}

TG_STRUCT(wrong_type, network, TG_FIELD(network, head, TG_AS_STRUCT(linear_type)));
TG_STRUCT(twice_type, network, TG_FIELD(network, shift, TG_AS_INT),
          TG_FIELD(network, shift, TG_AS_INT));

static void faulty_structs_are_refused(void **state) {
    tg_error err = {0};
    network net = {.block_count = 2};
    tg_tree view = tg_struct_view(&network_type, &net);
    tg_tree_copy(*state, &view, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "blocks is NULL, but its count is 2");
    net = (network){.blocks = net.stem, .block_count = -1};
    tg_tree_tensor(&view, "blocks.0.weight", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "blocks is negative");
    view = tg_struct_view(&wrong_type, &net);
    tg_tree_hash(&view, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the field head");
    view = tg_struct_view(&twice_type, &net);
    tg_tree_copy(*state, &view, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "two fields called shift");
    view = tg_struct_view(&network_type, NULL);
    tg_tree_copy(*state, &view, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "NULL struct");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_struct_is_walked_like_its_copy),
        arena_test(parts_know_their_paths),
        arena_test(structure_changes_only_in_owned_parts),
        arena_test(loading_fills_null_pointers),
        arena_test(a_loaded_tree_keeps_its_tag),
        arena_test(a_callback_reports_fields),
        arena_test(faulty_structs_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
