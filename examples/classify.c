/* Says what is in pictures: a pipeline from pixels to labels, through a ResNet. */
#include "common/engine.h"
#include "common/graphs.h"
#include "common/image.h"
#include "models/resnet.h"

#include <stdio.h>

enum { CHANNELS = 3 };

/* How the model's pictures were prepared in training. */
typedef struct preparation {
    int shorter, side;
    double mean[CHANNELS], deviation[CHANNELS];
} preparation;

static void read_channels(config settings, const char *key, double *values, tg_error *err) {
    const json_t *list = json_object_get(settings.json, key);
    for (size_t i = 0; i < CHANNELS; i++) {
        if (json_array_size(list) != CHANNELS || !json_is_number(json_array_get(list, i)))
            tg_fail(err, TG_ERROR_FORMAT, "%s: %s must be three numbers", settings.file, key);
        values[i] = json_number_value(json_array_get(list, i));
    }
}

static preparation preparation_load(tg_arena *arena, const char *folder, const resnet *model,
                                    tg_error *err) {
    const bool timm = model->is_from_timm;
    const config settings = timm ? config_section(model->settings, "pretrained_cfg", err)
                                 : config_load(arena, folder, "preprocessor_config.json", err);
    preparation self = {0};
    json_t *size = json_object_get(settings.json, timm ? "input_size" : "size");
    if (!json_is_number(size))
        size = timm ? json_array_get(size, 1) : json_object_get(size, "shortest_edge");
    const double kept = config_number(settings, "crop_pct", 0.875, err);
    if (json_number_value(size) < 1 || json_number_value(size) > 4096 || kept < 0.1 || kept > 1)
        tg_fail(err, TG_ERROR_FORMAT, "%s: the size or crop_pct is out of range", settings.file);
    if (err->code)
        return self;
    self.side = (int)json_number_value(size);
    self.shorter = (int)(self.side / kept);
    read_channels(settings, timm ? "mean" : "image_mean", self.mean, err);
    read_channels(settings, timm ? "std" : "image_std", self.deviation, err);
    return self;
}

static tg_graph *trace_model(const resnet *model, int side, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model->weights);
    const tg_var images = tg_input(trace, "images", TG_F32, TG_SHAPE(1, CHANNELS, side, side));
    tg_output(trace, "logits", resnet_classify(model, images)); /* [1, classes] */
    return tg_trace_finish(trace, err);
}

/* timm's models name no classes, which leaves these empty. */
static const char **labels_of(tg_arena *arena, const resnet *model, int64_t classes,
                              tg_error *err) {
    const config names = config_section(model->settings, "id2label", err);
    const char **labels = tg_arena_alloc(arena, ((size_t)classes + 1) * sizeof *labels, err);
    for (int i = 0; labels && i < classes; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        labels[i] = config_string(names, number, "", err);
    }
    return labels;
}

/* One graph from a photo of any size to its `top` classes. */
static tg_graph *make_classifier(tg_arena *arena, const char *folder, int top, tg_error *err) {
    const resnet model = resnet_load(arena, folder, err);
    const preparation how = preparation_load(arena, folder, &model, err);
    tg_graph *network = trace_model(&model, how.side, err);
    if (!network)
        return NULL;
    const int64_t classes = output_width(network);
    const tg_stage stages[] = {
        {"photo", "source", NULL, TG_OPTIONS({"outputs", .text = "u8[height,width,3]"})},
        {"square", "resize", TG_NAMES("photo"),
         TG_OPTIONS({"shorter", how.shorter}, {"filter", .text = "bicubic"}, {"crop", how.side},
                    {"round_down", !model.is_from_timm})},
        {"floats", "normalize", TG_NAMES("square"),
         TG_OPTIONS({"mean", .numbers = how.mean, CHANNELS},
                    {"deviation", .numbers = how.deviation, CHANNELS})},
        {"resnet", "model", TG_NAMES("floats"), TG_OPTIONS({"graph", .text = "network"})},
        {"softmax", "softmax", TG_NAMES("resnet")},
        {"best", "top_k", TG_NAMES("softmax"),
         TG_OPTIONS({"k", top < classes ? top : (int)classes})},
        {"chances", "sink", TG_NAMES("best.0")},
        {"classes", "sink", TG_NAMES("best.1"), TG_OPTIONS({"labels", .text = "names"})},
        {"pixels", "sink", TG_NAMES("floats")},
        {"logits", "sink", TG_NAMES("resnet")},
    };
    const tg_resource *resources = TG_RESOURCES(
        {"network", .graph = network}, {"names", .labels = labels_of(arena, &model, classes, err)});
    tg_graph *graph = wire_stages(stages, sizeof stages / sizeof *stages, resources, err);
    tg_graph_free(network);
    return graph;
}

static void print_best(const tg_graph *graph, tg_runner *runner, tg_error *err) {
    const tg_view chances = tg_get_output(runner, "chances", err);
    const tg_view classes = tg_get_output(runner, "classes", err);

    for (int i = 0; !err->code && i < tg_view_count(classes); i++) {
        const int number = (int)tg_view_get(classes, i);
        printf("%5.1f%% %4d  %s\n", 100 * tg_view_get(chances, i), number,
               tg_graph_metadata_value(graph, "classes.labels", number, err));
    }
}

static void print_values(tg_view values) {
    const int64_t count = tg_view_count(values);
    for (int64_t i = 0; i < count; i++)
        printf("%.9g%c", tg_view_get(values, i), i + 1 < count ? ' ' : '\n');
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    int top = 5;
    const char *saved = NULL;
    bool as_logits = false, as_pixels = false;
    const option options[] = {
        {"--model", "DIR", "a ResNet's folder, from transformers or timm", .text = &engine.folder},
        {"--top", "N", "classes to print (default: 5)", .integer = &top, .min = 1, .max = 1e6},
        {"--logits", NULL, "print each picture's logits on a line instead", .flag = &as_logits},
        {"--pixels", NULL, "print the model's input on a line first", .flag = &as_pixels},
        {"--save", "FILE", "write the pipeline, weights and labels as one graph file",
         .text = &saved},
        ENGINE_DEVICE_OPTIONS(engine),
        {0},
    };
    const command program = {"classify", "--model DIR [OPTION]... IMAGE...",
                             "Prints the likeliest classes of each JPEG or PNG.", options};
    const int count = parse_command_line(&program, argc, argv);
    if (!count && !saved)
        usage_error(&program, "name a picture");
    engine_check(&program, &engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err), *pictures = tg_arena_new(NULL, &err);
    tg_graph *graph = make_classifier(arena, engine.folder, top, &err);
    if (saved)
        tg_graph_save(graph, saved, &err);
    tg_runner *runner = count ? engine_start(arena, &engine, graph, NULL, &err) : NULL;

    for (int i = 0; i < count; i++) {
        tg_arena_reset(pictures);
        tg_set_input(runner, "photo", image_load(pictures, argv[i], &err), &err);
        if (!tg_run(runner, &err))
            break;
        if (count > 1 && !as_logits)
            printf("%s\n", argv[i]);
        if (as_pixels)
            print_values(tg_get_output(runner, "pixels", &err));
        if (as_logits)
            print_values(tg_get_output(runner, "logits", &err));
        else
            print_best(graph, runner, &err);
    }
    tg_graph_free(graph);
    tg_arena_free(pictures);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
