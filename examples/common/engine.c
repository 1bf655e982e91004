#include "common/engine.h"

#include <string.h>

static const tg_quant modes[] = {
    {TG_QUANT_AFFINE, 4}, {TG_QUANT_MXFP4, 4}, {TG_QUANT_MXFP8, 8}, {TG_QUANT_NVFP4, 4}};

static bool names_width(int bits) {
    return bits != BITS_AS_STORED && bits != BITS_EXACT;
}

tg_quant engine_quant(const engine_options *engine) {
    tg_quant quant = {0};
    for (size_t i = 0; engine->mode && i < sizeof modes / sizeof *modes; i++)
        if (!strcmp(engine->mode, tg_quant_mode_name(modes[i].mode)))
            quant = modes[i];
    if (quant.mode == TG_QUANT_AFFINE && names_width(engine->bits))
        quant.bits = engine->bits;
    return quant;
}

static tg_dtype named_cache(const engine_options *engine) {
    for (tg_dtype dtype = TG_F16; engine->cache && dtype <= TG_F32; dtype++)
        if (!strcmp(engine->cache, tg_dtype_name(dtype)))
            return dtype;
    return TG_NO_DTYPE;
}

tg_dtype engine_cache(const engine_options *engine, const tg_tree *embedding) {
    if (engine->cache)
        return named_cache(engine);
    const tg_dtype stored = tg_tensor_info(tg_tree_tensor(embedding, "weight", NULL)).dtype;
    return engine->bits == BITS_EXACT || stored == TG_F32 ? TG_F32 : TG_F16;
}

void engine_check(const command *program, const engine_options *engine) {
    if (!engine->folder || !engine->folder[0])
        usage_error(program, "--model must name a model");
    if (engine->bits == 7 || (engine->bits > 8 && engine->bits != BITS_EXACT))
        usage_error(program, "--bits takes 2, 3, 4, 5, 6, 8 or 32, not %d", engine->bits);
    if (engine->mode && !engine_quant(&(engine_options){.mode = engine->mode}).bits)
        usage_error(program, "--mode takes affine, mxfp4, mxfp8 or nvfp4, not '%s'", engine->mode);
    if (names_width(engine->bits) && engine->bits != engine_quant(engine).bits)
        usage_error(program, "%s has %d bits, so leave out --bits", engine->mode,
                    engine_quant(engine).bits);
    if (engine->cache && !named_cache(engine))
        usage_error(program, "--cache takes f16, bf16 or f32, not '%s'", engine->cache);
}

static void free_runner(void *runner) {
    tg_runner_free(runner);
}

tg_runner *engine_start(tg_arena *arena, const engine_options *engine, const tg_graph *graph,
                        const tg_runner_options *options, tg_error *err) {
    const tg_compile_options how = {
        .device = tg_device_new(&engine->device, err),
        .precision = engine->bits == BITS_EXACT ? TG_PRECISION_EXACT
                     : engine->is_fast          ? TG_PRECISION_FAST
                                                : TG_PRECISION_DEFAULT,
    };
    tg_plan *plan = tg_compile(graph, &how, err);
    tg_runner *runner = tg_runner_new(plan, options, err);
    /* The runner keeps alive what it needs. */
    tg_plan_free(plan);
    tg_device_free(how.device);
    return tg_arena_defer(arena, free_runner, runner, err) ? runner : NULL;
}
