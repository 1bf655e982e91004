/* Opening a CUDA device, and choosing its kernels. */
#include "gpu/cuda/tuned.h"

#include "ops/backward.h"
#include "ops/convolution.h"

#include <stdio.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };
/* The driver of CUDA 13 runs older cards too, but its toolkit does not. */
enum { OLDEST_ARCHITECTURE_OF_13 = 75 };

extern const char tgi_source_cuda_prelude[];

bool tgi_cuda_check(const tgi_cuda *cuda, unsigned status, const char *action, tg_error *err) {
    if (!status)
        return true;
    const char *text = NULL;
    cuda->cu.error_text(status, &text);
    return tg_fail(err, status == TGI_CUDA_ERROR_OUT_OF_MEMORY ? TG_ERROR_MEMORY : TG_ERROR_DEVICE,
                   "cannot %s: %s (CUDA error %u)", action, text ? text : "unknown", status);
}

bool tgi_cuda_enter(const tgi_cuda *cuda, tg_error *err) {
    return tgi_cuda_check(cuda, cuda->cu.push_context(cuda->context), "use the device", err);
}

void tgi_cuda_leave(const tgi_cuda *cuda) {
    tgi_cu_context popped = NULL;
    cuda->cu.pop_context(&popped);
}

tgi_library *tgi_cuda_open_toolkit(const tgi_cuda *cuda, const char *name,
                                   const tgi_import *imports, size_t count, void *functions,
                                   tg_error *err) {
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/"};
    enum { MOST = TGI_COUNT(folders) * (NEWEST_MAJOR - OLDEST_MAJOR + 1) };
    char paths[MOST][64];
    const char *names[MOST + 1] = {0};
    int at = 0;
    const int newest = cuda->architecture < OLDEST_ARCHITECTURE_OF_13 ? OLDEST_MAJOR : NEWEST_MAJOR;
    for (int major = (int)tgi_min(cuda->driver_version / 1000, newest); major >= OLDEST_MAJOR;
         major--) {
        for (size_t i = 0; i < TGI_COUNT(folders); i++, at++) {
            snprintf(paths[at], sizeof paths[at], "%slib%s.so.%d", folders[i], name, major);
            names[at] = paths[at];
        }
    }
    return tgi_library_open(names, imports, count, functions, err);
}

static bool open_driver(tgi_cuda *cuda, tg_error *err) {
#define IMPORT(name, symbol, ...) {#symbol, offsetof(tgi_cu, name)},
    static const tgi_import imports[] = {TGI_CU_FUNCTIONS(IMPORT)};
    cuda->cu_library = tgi_library_open((const char *[]){"libcuda.so.1", NULL}, imports,
                                        TGI_COUNT(imports), &cuda->cu, err);
    if (!cuda->cu_library)
        return tgi_error_prefix(err, "cannot load NVIDIA's driver");
    if (!tgi_cuda_check(cuda, cuda->cu.init(0), "start NVIDIA's driver", err))
        return false;
    cuda->cu.version(&cuda->driver_version);
    return cuda->driver_version >= OLDEST_MAJOR * 1000 ||
           tg_fail(err, TG_ERROR_DEVICE, "NVIDIA's driver is for CUDA %d, and %d is the least",
                   cuda->driver_version / 1000, OLDEST_MAJOR);
}

static int attribute(const tgi_cuda *cuda, unsigned which, tg_error *err) {
    int value = 0;
    tgi_cuda_check(cuda, cuda->cu.device_attribute(&value, which, cuda->handle), "query the device",
                   err);
    return value;
}

static bool find_device(tgi_cuda *cuda, int index, tg_error *err) {
    int count = 0;
    if (!tgi_cuda_check(cuda, cuda->cu.device_count(&count), "count the devices", err))
        return false;
    if (index >= count)
        return tg_fail(err, TG_ERROR_DEVICE, "there is no device \"cuda:%d\"; the driver has %d",
                       index, count);
    char name[80] = "";
    tgi_cuda_check(cuda, cuda->cu.device_at(&cuda->handle, index), "find the device", err);
    cuda->cu.device_name(name, sizeof name, cuda->handle);
    cuda->architecture =
        10 * attribute(cuda, TGI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, err) +
        attribute(cuda, TGI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, err);
    cuda->has_warpgroups = cuda->architecture == 90;
    cuda->multiprocessors = attribute(cuda, TGI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, err);
    cuda->shared_bytes =
        attribute(cuda, TGI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, err);
    cuda->gpu.max_groups = INT32_MAX;
    cuda->gpu.has_f64 = true;
    snprintf(cuda->gpu.device.description, sizeof cuda->gpu.device.description,
             "cuda:%d (%s, sm_%d)", index, name, cuda->architecture);
    return !err->code;
}

static bool describe(int index, tg_device_info *info) {
    tgi_cuda cuda = {0};
    size_t memory = 0;
    tg_error err = {0};
    const bool is_there = open_driver(&cuda, &err) && find_device(&cuda, index, &err) &&
                          !cuda.cu.device_name(info->model, sizeof info->model, cuda.handle) &&
                          !cuda.cu.device_memory(&memory, cuda.handle);
    info->memory = memory;
    tgi_library_close(cuda.cu_library);
    return is_there;
}

static bool open_context(tgi_cuda *cuda, tg_error *err) {
    tgi_cu_context context = NULL;
    if (!tgi_cuda_check(cuda, cuda->cu.retain_context(&context, cuda->handle), "open the device",
                        err))
        return false;
    cuda->context = context;
    if (!tgi_cuda_enter(cuda, err))
        return false;
    tgi_cuda_check(cuda, cuda->cu.open_stream(&cuda->transfers, TGI_CU_STREAM_NON_BLOCKING),
                   "make a stream", err);
    tgi_cuda_leave(cuda);
    return !err->code;
}

static void close_device(tg_device *device) {
    tgi_cuda *cuda = tgi_cuda_of(device);
    tgi_gpu_close(&cuda->gpu);
    if (cuda->context && tgi_cuda_enter(cuda, NULL)) {
        if (cuda->lt_handle)
            cuda->lt.destroy(cuda->lt_handle);
        if (cuda->transfers)
            cuda->cu.close_stream(cuda->transfers);
        tgi_cuda_leave(cuda);
    }
    if (cuda->context)
        cuda->cu.release_context(cuda->handle);
    tgi_library_close(cuda->lt_library);
    tgi_library_close(cuda->nvrtc_library);
    tgi_library_close(cuda->cu_library);
}

static bool launch_shared(tgi_queue *queue, const tgi_launch *launch, tg_error *err) {
    return tgi_cuda_run(
        queue,
        (tgi_cuda_launch){launch->function, launch->groups, TGI_GROUP_SIZE, 0, launch->arguments},
        err);
}

static const tgi_gpu_driver driver = {
    .prelude = tgi_source_cuda_prelude,
    .compile = tgi_cuda_compile,
    .find = tgi_cuda_find,
    .free_module = tgi_cuda_free_module,
    .launch = launch_shared,
};

static tg_device *open_device(const tg_device_options *options, int index, tg_error *err) {
    tgi_cuda *cuda = tgi_alloc(&options->allocator, 1, sizeof *cuda, err);
    if (!cuda)
        return NULL;
    if (tgi_gpu_open(&cuda->gpu, &driver, options, err) && open_driver(cuda, err) &&
        find_device(cuda, index, err) && tgi_cuda_open_compiler(cuda, err) &&
        open_context(cuda, err))
        return &cuda->gpu.device;
    close_device(&cuda->gpu.device);
    tgi_free(&options->allocator, cuda);
    return NULL;
}

bool tgi_cuda_hand_over(const tgi_preparation *preparation, tgi_step *step,
                        const tgi_kernel *shared, tg_error *err) {
    step->kernel = shared;
    step->kernel_name = shared->name;
    return shared->prepare(preparation, step, err);
}

static const tgi_kernel *choose(const tg_device *device, const tg_op *op, const tg_attr *attrs,
                                const tg_fact *const *inputs, int input_count) {
    static const struct {
        const tg_op *op;
        tgi_cuda_offer *offer;
    } tuned[] = {
        {&tgi_op_project, tgi_cuda_offer_project},
        {&tgi_op_project_gathered, tgi_cuda_offer_gathered},
        {&tgi_op_matmul, tgi_cuda_offer_matmul},
        {&tgi_op_attention, tgi_cuda_offer_attention},
        {&tgi_op_attention, tgi_cuda_offer_wide_attention},
        {&tgi_op_attention_backward, tgi_cuda_offer_attention_backward},
        {&tgi_op_layer_norm, tgi_cuda_offer_norm},
        {&tgi_op_norm_backward, tgi_cuda_offer_norm},
        {&tgi_op_project_transposed, tgi_cuda_offer_transposed},
        {&tgi_op_convolution, tgi_cuda_offer_convolution},
        {&tgi_op_convolution_transposed, tgi_cuda_offer_convolution},
        {&tgi_op_convolution_weight_gradient, tgi_cuda_offer_convolution},
    };
    const tgi_kernel *shared = tgi_gpu_choose(device, op, attrs, inputs, input_count);
    const bool may_tune =
        (shared || op == &tgi_op_attention_backward) && tgi_cuda_is_tuned_for(tgi_cuda_of(device));
    for (size_t i = 0; may_tune && i < TGI_COUNT(tuned); i++) {
        const tgi_kernel *kernel = tuned[i].op == op ? tuned[i].offer(attrs, inputs) : NULL;
        if (kernel)
            return kernel;
    }
    return shared;
}

const tgi_backend tgi_cuda_backend = {
    .name = "cuda",
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .choose = choose,
    .merge_steps = tgi_cuda_merge_steps,
    .map = &tgi_gpu_map,
    .remote = &tgi_cuda_remote,
};
