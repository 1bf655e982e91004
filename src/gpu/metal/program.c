/* Compiling kernels. A module is an MTLLibrary, and a function an MTLComputePipelineState. */
#include "gpu/metal/metal.h"

extern const char tgi_source_metal_prelude[];

/* Metal throws if it is given no string. */
static tgi_id string_of(const tgi_metal_api *api, const char *text, tg_error *err) {
    tgi_id string = TGI_SEND(api, api->objc_getClass("NSString"), string_with, text);
    if (!string)
        tgi_metal_fail(api, TG_ERROR_DEVICE, "read a kernel", NULL, err);
    return string;
}

static tgi_gpu_module *compile(tgi_gpu *gpu, const char *source, tg_error *err) {
    const tgi_metal *metal = (const tgi_metal *)gpu;
    const tgi_metal_api *api = &metal->api;
    void *pool = api->objc_autoreleasePoolPush();
    tgi_id text = string_of(api, source, err), library = NULL, error = NULL;
    if (text)
        library = TGI_SEND(api, metal->device, new_library, text, metal->compile_options, &error);
    /* Warnings set the error too. */
    if (!library)
        tgi_metal_fail(api, TG_ERROR_DEVICE, "compile a kernel", error, err);
    api->objc_autoreleasePoolPop(pool);
    return (tgi_gpu_module *)library;
}

static tgi_id make_pipeline(const tgi_metal *metal, tgi_id function, const char *name,
                            tg_error *err) {
    const tgi_metal_api *api = &metal->api;
    tgi_id error = NULL;
    tgi_id pipeline = TGI_SEND(api, metal->device, new_pipeline, function, &error);
    const size_t threads = TGI_SEND(api, pipeline, largest_group);
    if (threads >= TGI_GROUP_SIZE)
        return pipeline;
    if (pipeline)
        tg_fail(err, TG_ERROR_DEVICE, "%s runs the kernel %s in groups of %zu; %d are needed",
                metal->gpu.device.description, name, threads, TGI_GROUP_SIZE);
    else
        tgi_metal_fail(api, TG_ERROR_DEVICE, "load a kernel", error, err);
    TGI_SEND(api, pipeline, release);
    return NULL;
}

static tgi_gpu_function *find(tgi_gpu *gpu, tgi_gpu_module *module, const char *name,
                              tg_error *err) {
    const tgi_metal *metal = (const tgi_metal *)gpu;
    const tgi_metal_api *api = &metal->api;
    void *pool = api->objc_autoreleasePoolPush();
    tgi_id text = string_of(api, name, err);
    tgi_id function = text ? TGI_SEND(api, (tgi_id)module, new_function, text) : NULL;
    if (!function)
        tg_fail(err, TG_ERROR_DEVICE, "Metal could not find the kernel %s", name);
    tgi_id pipeline = function ? make_pipeline(metal, function, name, err) : NULL;
    TGI_SEND(api, function, release);
    api->objc_autoreleasePoolPop(pool);
    return (tgi_gpu_function *)pipeline;
}

static void free_function(tgi_gpu *gpu, tgi_gpu_function *function) {
    tgi_metal_drop(&((tgi_metal *)gpu)->api, (tgi_id)function);
}

static void free_module(tgi_gpu *gpu, tgi_gpu_module *module) {
    tgi_metal_drop(&((tgi_metal *)gpu)->api, (tgi_id)module);
}

const tgi_gpu_driver tgi_metal_driver = {.prelude = tgi_source_metal_prelude,
                                         .compile = compile,
                                         .find = find,
                                         .free_function = free_function,
                                         .free_module = free_module,
                                         .launch = tgi_metal_launch};
