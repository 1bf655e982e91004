/* Finding and opening a Metal device. */
#include "gpu/metal/metal.h"

#include <stdio.h>

/* MTLCreateSystemDefaultDevice would need CoreGraphics, which a command-line program lacks. */
static tgi_id retain_device(const tgi_metal_api *api, int index, tg_error *err) {
    tgi_id all = api->MTLCopyAllDevices();
    const size_t count = TGI_SEND(api, all, count);
    tgi_id device = NULL;
    if ((size_t)index < count)
        device = TGI_SEND(api, TGI_SEND(api, all, object_at, (size_t)index), retain);
    else
        tg_fail(err, TG_ERROR_DEVICE, "there is no device \"metal:%d\"; Metal reports %zu", index,
                count);
    TGI_SEND(api, all, release);
    return device;
}

static const char *name_of(const tgi_metal_api *api, tgi_id device) {
    const char *name = TGI_SEND(api, TGI_SEND(api, device, name), text);
    return name ? name : "unnamed";
}

static bool describe(int index, tg_device_info *info) {
    tgi_metal_api api = {0};
    tg_error err = {0};
    if (!tgi_metal_load(&api, &err))
        return false;
    void *pool = api.objc_autoreleasePoolPush();
    tgi_id device = retain_device(&api, index, &err);
    snprintf(info->model, sizeof info->model, "%s", name_of(&api, device));
    info->memory = TGI_SEND(&api, device, working_set);
    TGI_SEND(&api, device, release);
    api.objc_autoreleasePoolPop(pool);
    tgi_library_close(api.library);
    return !err.code;
}

/* These are the newest messages that we send, and an unknown one would end the process. */
static bool make_compile_options(tgi_metal *metal, tg_error *err) {
    const tgi_metal_api *api = &metal->api;
    tgi_id options = TGI_SEND(api, api->objc_getClass("MTLCompileOptions"), new);
    metal->compile_options = options;
    if (!options)
        return tgi_metal_fail(api, TG_ERROR_DEVICE, "make compile options", NULL, err);
    if (!TGI_SEND(api, options, responds_to, api->set_math_mode.selector) ||
        !TGI_SEND(api, options, responds_to, api->set_math_functions.selector))
        return tg_fail(err, TG_ERROR_DEVICE, "the Metal back end needs macOS 15 or later");
    TGI_SEND(api, options, set_language, TGI_MTL_LANGUAGE_VERSION_3_2);
    TGI_SEND(api, options, set_math_mode, TGI_MTL_MATH_MODE_SAFE);
    TGI_SEND(api, options, set_math_functions, TGI_MTL_MATH_FLOATING_POINT_FUNCTIONS_PRECISE);
    return true;
}

static bool read_limits(tgi_metal *metal, tg_error *err) {
    const tgi_metal_api *api = &metal->api;
    tgi_gpu *gpu = &metal->gpu;
    snprintf(gpu->device.description, sizeof gpu->device.description, "metal (%.110s)",
             name_of(api, metal->device));
    metal->largest_buffer = TGI_SEND(api, metal->device, largest_buffer);
    metal->memory_size = TGI_SEND(api, metal->device, working_set);
    /* Metal numbers the threads of a grid in 32 bits. */
    gpu->max_groups = UINT32_MAX / TGI_GROUP_SIZE;
    /* That family has addresses, 64-bit integers and 32 KiB of threadgroup memory. */
    return TGI_SEND(api, metal->device, supports_family, TGI_MTL_GPU_FAMILY_METAL_3) ||
           tg_fail(err, TG_ERROR_DEVICE, "%s does not support Metal 3", gpu->device.description);
}

static bool start(tgi_metal *metal, int index, tg_error *err) {
    void *pool = metal->api.objc_autoreleasePoolPush();
    metal->device = retain_device(&metal->api, index, err);
    const bool started =
        metal->device && make_compile_options(metal, err) && read_limits(metal, err);
    metal->api.objc_autoreleasePoolPop(pool);
    return started;
}

static void close_metal(tg_device *device) {
    tgi_metal *metal = (tgi_metal *)device;
    tgi_gpu_close(&metal->gpu);
    tgi_metal_drop(&metal->api, metal->compile_options);
    tgi_metal_drop(&metal->api, metal->device);
    tgi_library_close(metal->api.library);
    tgi_free(&device->allocator, metal->buffers.items);
    tgi_mutex_destroy(&metal->lock);
}

static tg_device *open_metal(const tg_device_options *options, int index, tg_error *err) {
    tgi_metal *metal = tgi_alloc(&options->allocator, 1, sizeof *metal, err);
    if (!metal)
        return NULL;
    tgi_mutex_init(&metal->lock);
    if (tgi_gpu_open(&metal->gpu, &tgi_metal_driver, options, err) &&
        tgi_metal_load(&metal->api, err) && start(metal, index, err))
        return &metal->gpu.device;
    close_metal(&metal->gpu.device);
    tgi_free(&options->allocator, metal);
    return NULL;
}

const tgi_backend tgi_metal_backend = {.name = "metal",
                                       .describe = describe,
                                       .open = open_metal,
                                       .close = close_metal,
                                       .choose = tgi_gpu_choose,
                                       .merge_steps = tgi_gpu_pack_weights,
                                       .map = &tgi_gpu_map,
                                       .remote = &tgi_metal_remote};
