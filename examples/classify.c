/* Says what is in pictures, with a ResNet. */
#include "common/engine.h"
#include "common/image.h"
#include "models/resnet.h"

#include <stdio.h>

enum { CHANNELS = 3 };

/* How the model's pictures were prepared in training. */
typedef struct preparation {
    int shorter, side;
    float mean[CHANNELS], deviation[CHANNELS];
} preparation;

static void read_channels(config settings, const char *key, float *values, tg_error *err) {
    const json_t *list = json_object_get(settings.json, key);
    for (size_t i = 0; i < CHANNELS; i++) {
        if (json_array_size(list) != CHANNELS || !json_is_number(json_array_get(list, i)))
            tg_fail(err, TG_ERROR_FORMAT, "%s: %s must be three numbers", settings.file, key);
        values[i] = (float)json_number_value(json_array_get(list, i));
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

/* The picture at `path` as the model takes it: f32 [1, 3, side, side]. */
static tg_view prepare(tg_arena *arena, const preparation *how, const char *path, tg_error *err) {
    const tg_view picture = image_load(arena, path, err);
    tg_trace *trace = tg_trace_new(err);
    tg_var x = image_fit(arena, tg_constant(trace, picture), how->shorter, how->side, err);
    x = tg_sub(tg_div(x, tg_number(255)),
               tg_constant(trace, TG_VIEW(how->mean, TG_F32, 1, 3, 1, 1)));
    x = tg_div(x, tg_constant(trace, TG_VIEW(how->deviation, TG_F32, 3, 1, 1)));
    const tg_view pixels = tg_tensor_view(tg_eval(arena, x, err), err);
    tg_trace_free(trace);
    return pixels;
}

static tg_graph *trace_model(const resnet *model, int side, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model->weights);
    const tg_var images = tg_input(trace, "images", TG_F32, TG_SHAPE(1, CHANNELS, side, side));
    const tg_var logits = resnet_classify(model, images); /* [1, classes] */
    const tg_ranked ranking = tg_sort(tg_softmax(logits, -1), -1, true);
    tg_output(trace, "logits", logits);
    tg_output(trace, "chances", ranking.values);
    tg_output(trace, "classes", ranking.indices);
    return tg_trace_finish(trace, err);
}

static void print_best(const resnet *model, tg_runner *runner, int count, tg_error *err) {
    const tg_view chances = tg_get_output(runner, "chances", err);
    const tg_view classes = tg_get_output(runner, "classes", err);
    const config labels = config_section(model->settings, "id2label", err);
    for (int i = 0; !err->code && i < count && i < tg_view_count(classes); i++) {
        char number[24];
        snprintf(number, sizeof number, "%.0f", tg_view_get(classes, i));
        printf("%5.1f%% %4s  %s\n", 100 * tg_view_get(chances, i), number,
               config_string(labels, number, "", err));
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
    bool as_logits = false, as_pixels = false;
    const option options[] = {
        {"--model", "DIR", "a ResNet's folder, from transformers or timm", .text = &engine.folder},
        {"--top", "N", "classes to print (default: 5)", .integer = &top, .min = 1, .max = 1e6},
        {"--logits", NULL, "print each picture's logits on a line instead", .flag = &as_logits},
        {"--pixels", NULL, "print the model's input on a line first", .flag = &as_pixels},
        {"--device", "NAME", "where to run (default: cpu)", .text = &engine.device.name},
        {"--threads", "N", "CPU threads (default: all that the process may use)",
         .integer = &engine.device.threads, .min = 1, .max = 1024},
        {0},
    };
    const command program = {"classify", "--model DIR [OPTION]... IMAGE...",
                             "Prints the likeliest classes of each JPEG or PNG.", options};
    const int count = parse_command_line(&program, argc, argv);
    if (!count)
        usage_error(&program, "name a picture");
    engine_check(&program, &engine);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err), *pictures = tg_arena_new(NULL, &err);
    const resnet model = resnet_load(arena, engine.folder, &err);
    const preparation how = preparation_load(arena, engine.folder, &model, &err);
    tg_graph *graph = trace_model(&model, how.side, &err);
    tg_runner *runner = engine_start(arena, &engine, graph, NULL, &err);
    tg_graph_free(graph);

    for (int i = 0; i < count; i++) {
        tg_arena_reset(pictures);
        const tg_view pixels = prepare(pictures, &how, argv[i], &err);
        tg_set_input(runner, "images", pixels, &err);
        if (!tg_run(runner, &err))
            break;
        if (count > 1 && !as_logits)
            printf("%s\n", argv[i]);
        if (as_pixels)
            print_values(pixels);
        if (as_logits)
            print_values(tg_get_output(runner, "logits", &err));
        else
            print_best(&model, runner, top, &err);
    }
    tg_arena_free(pictures);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
