/* The weights' names and shapes give the depth, the widths and the kind of block. */
#include "models/resnet.h"

#include <stdio.h>

resnet resnet_load(tg_arena *arena, const char *folder, tg_error *err) {
    resnet model = {.settings = config_load(arena, folder, "config.json", err)};
    const config settings = model.settings;
    model.is_from_timm = config_has(settings, "pretrained_cfg");
    const char *key = model.is_from_timm ? "architecture" : "model_type";
    if (!is_one_of(config_string(settings, key, "", err),
                   "resnet resnet18 resnet34 resnet50 resnet101 resnet152"))
        config_refuse(settings, key, err);
    config_expect_string(settings, "hidden_act", "relu", err);
    config_expect_flag(settings, "downsample_in_first_stage", false, err);
    config_expect_flag(settings, "downsample_in_bottleneck", false, err);
    model.weights = tg_load(arena, folder, NULL, err);
    return model;
}

/* The paths of a convolution and of the batch norm after it. */
typedef struct unit {
    char convolution[48], norm[48];
} unit;

static const unit shortcuts[] = {{"shortcut.convolution", "shortcut.normalization"},
                                 {"downsample.0", "downsample.1"}};
static const unit stems[] = {
    {"resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"},
    {"conv1", "bn1"}};

static unit unit_at(const resnet *model, int index) {
    unit names;
    if (model->is_from_timm) {
        snprintf(names.convolution, sizeof names.convolution, "conv%d", index + 1);
        snprintf(names.norm, sizeof names.norm, "bn%d", index + 1);
    } else {
        snprintf(names.convolution, sizeof names.convolution, "layer.%d.convolution", index);
        snprintf(names.norm, sizeof names.norm, "layer.%d.normalization", index);
    }
    return names;
}

static tg_var run_unit(tg_var x, const tg_tree *tree, unit names, int64_t stride) {
    const tg_var weight = tg_param_at(x.trace, tree, "%s.weight", names.convolution);
    const int64_t padding = tg_var_dim(weight, -1).value / 2;
    x = tg_convolution(
        x, tree, names.convolution,
        &(tg_convolution_options){.stride = {stride, stride}, .padding = {padding, padding}});
    return tg_batch_norm(x, tree, names.norm, NULL);
}

/* A block has two units, or three in a bottleneck. The first 3 x 3 one takes the stride. */
static tg_var run_block(const resnet *model, const tg_tree *block, tg_var x, int64_t stride) {
    const int count = tg_tree_kind(block, unit_at(model, 2).convolution) ? 3 : 2;
    tg_var y = x;
    for (int i = 0; i < count; i++)
        y = run_unit(i ? tg_relu(y) : y, block, unit_at(model, i), i == count - 2 ? stride : 1);
    const unit shortcut = shortcuts[model->is_from_timm];
    if (tg_tree_kind(block, shortcut.convolution))
        x = run_unit(x, block, shortcut, stride);
    return tg_relu(tg_add(y, x));
}

/* NULL if there is no such block. */
static const tg_tree *block_at(const resnet *model, int stage, int index) {
    char path[64];
    if (model->is_from_timm)
        snprintf(path, sizeof path, "layer%d.%d", stage + 1, index);
    else
        snprintf(path, sizeof path, "resnet.encoder.stages.%d.layers.%d", stage, index);
    return tg_tree_kind(model->weights, path) ? tg_tree_get(model->weights, path, NULL) : NULL;
}

tg_var resnet_classify(const resnet *model, tg_var images) {
    tg_var x = tg_relu(run_unit(images, model->weights, stems[model->is_from_timm], 2));
    x = tg_max_pool(x, &(tg_pool_options){.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
    for (int stage = 0; block_at(model, stage, 0); stage++)
        for (int i = 0; block_at(model, stage, i); i++)
            x = run_block(model, block_at(model, stage, i), x, stage && !i ? 2 : 1);
    x = tg_mean(x, TG_AXES(2, 3)); /* [batch, channels] */
    return tg_linear(x, model->weights, model->is_from_timm ? "fc" : "classifier.1");
}
