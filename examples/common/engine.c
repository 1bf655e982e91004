#include "common/engine.h"

void engine_check(const command *program, const engine_options *engine) {
    if (!engine->folder || !engine->folder[0])
        usage_error(program, "--model must name a model folder");
    if (engine->bits == 7 || (engine->bits > 8 && engine->bits != BITS_EXACT))
        usage_error(program, "--bits takes 2, 3, 4, 5, 6, 8 or 32, not %d", engine->bits);
}

static bool quantizes(int bits) {
    return bits != BITS_AS_STORED && bits != BITS_EXACT;
}

tg_tree *load_weights(tg_arena *arena, const char *folder, config settings, int bits,
                      tg_error *err) {
    /* GPTQ, AWQ, bitsandbytes and the like name a method. MLX, which tg_load reads, does not. */
    if (config_has(config_section(settings, "quantization_config", err), "quant_method"))
        config_refuse(settings, "quantization_config", err);
    tg_tree *weights = tg_load(arena, folder, NULL, err);
    if (quantizes(bits) && tg_tree_summary(weights, err).quantized)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "%s is quantized already, so leave out --bits", folder);
    return weights;
}

void require_layers(const tg_tree *weights, const char *path, int count, tg_error *err) {
    const size_t found = tg_tree_count(weights, path);
    if (found < (size_t)count)
        tg_fail(err, TG_ERROR_NOT_FOUND,
                "config.json has %d layers, but the weights have %zu at %s", count, found, path);
}

tg_tree *quantize_weights(tg_arena *arena, tg_tree *weights, const char *pattern, int bits,
                          tg_error *err) {
    if (!quantizes(bits))
        return weights;
    return tg_quantize(arena, weights, pattern, (tg_quant){.bits = bits}, err);
}

static void free_runner(void *runner) {
    tg_runner_free(runner);
}

tg_runner *engine_start(tg_arena *arena, const engine_options *engine, const tg_graph *graph,
                        const tg_runner_options *options, tg_error *err) {
    const tg_compile_options how = {
        .device = tg_device_new(&engine->device, err),
        .precision = engine->bits == BITS_EXACT ? TG_PRECISION_EXACT : TG_PRECISION_DEFAULT,
    };
    tg_plan *plan = tg_compile(graph, &how, err);
    tg_runner *runner = tg_runner_new(plan, options, err);
    /* The runner keeps alive what it needs. */
    tg_plan_free(plan);
    tg_device_free(how.device);
    return tg_arena_defer(arena, free_runner, runner, err) ? runner : NULL;
}
