/* From source to loaded kernels: NVRTC, behind the disk cache. */
#include "base/cache.h"
#include "gpu/cuda/driver.h"

#include <stdio.h>

bool tgi_cuda_open_compiler(tgi_cuda *cuda, tg_error *err) {
#define IMPORT(name, symbol, ...) {#symbol, offsetof(tgi_nvrtc, name)},
    static const tgi_import imports[] = {TGI_NVRTC_FUNCTIONS(IMPORT)};
    cuda->nvrtc_library =
        tgi_cuda_open_toolkit(cuda, "nvrtc", imports, TGI_COUNT(imports), &cuda->nvrtc, err);
    return cuda->nvrtc_library ||
           tgi_error_prefix(err, "cannot load NVRTC, the CUDA toolkit's compiler library");
}

static void fail_to_compile(const tgi_cuda *cuda, tgi_nvrtc_program program, unsigned status,
                            tg_error *err) {
    const tg_allocator *allocator = &cuda->gpu.device.allocator;
    size_t size = 0;
    if (program)
        cuda->nvrtc.log_size(program, &size);
    char *log = tgi_alloc(allocator, size + 1, 1, err);
    if (!log)
        return;
    if (size)
        cuda->nvrtc.log(program, log);
    tg_fail(err, status == TGI_NVRTC_ERROR_OUT_OF_MEMORY ? TG_ERROR_MEMORY : TG_ERROR_DEVICE,
            "cannot compile a kernel for sm_%d (NVRTC error %u): %s", cuda->architecture, status,
            log);
    tgi_free(allocator, log);
}

enum { OPTION_COUNT = 3 };

static char *build(const tgi_cuda *cuda, const char *source, const char *const *options,
                   size_t *size, tg_error *err) {
    const tgi_nvrtc *nvrtc = &cuda->nvrtc;
    tgi_nvrtc_program program = NULL;
    unsigned status = nvrtc->create(&program, source, "kernel.cu", 0, NULL, NULL);
    status = status ? status : nvrtc->compile(program, OPTION_COUNT, options);
    status = status ? status : nvrtc->binary_size(program, size);
    char *binary = status ? NULL : tgi_alloc(&cuda->gpu.device.allocator, *size, 1, err);
    if (binary)
        status = nvrtc->binary(program, binary);
    if (status)
        fail_to_compile(cuda, program, status, err);
    if (program)
        nvrtc->destroy(&program);
    return binary;
}

/* For the caller to free, even after a failure. */
static char *find_or_build(const tgi_cuda *cuda, const char *source, tg_error *err) {
    char architecture[32];
    snprintf(architecture, sizeof architecture, "-arch=sm_%d%s", cuda->architecture,
             cuda->has_warpgroups ? "a" : "");
    int major = 0;
    int minor = 0;
    cuda->nvrtc.version(&major, &minor);
    const char *const options[OPTION_COUNT] = {architecture, "-std=c++17", "-fmad=false"};
    tgi_pool pool = {.allocator = cuda->gpu.device.allocator};
    const char *key = tgi_pool_format(&pool, err, "NVRTC %d.%d %s %s %s\n%s", major, minor,
                                      options[0], options[1], options[2], source);
    size_t size = 0;
    char *binary = key ? tgi_cache_load(&pool.allocator, "cubin", key, &size, err) : NULL;
    if (!err->code && !binary) {
        binary = build(cuda, source, options, &size, err);
        if (!err->code)
            tgi_cache_store("cubin", key, binary, size);
    }
    tgi_pool_clear(&pool);
    return binary;
}

tgi_gpu_module *tgi_cuda_compile(tgi_gpu *gpu, const char *source, tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_of(&gpu->device);
    char *binary = find_or_build(cuda, source, err);
    tgi_cu_module module = NULL;
    if (!err->code && tgi_cuda_enter(cuda, err)) {
        tgi_cuda_check(cuda, cuda->cu.load_module(&module, binary), "load a kernel", err);
        tgi_cuda_leave(cuda);
    }
    tgi_free(&gpu->device.allocator, binary);
    return err->code ? NULL : (tgi_gpu_module *)module;
}

/* Kernels share a multiprocessor only if they divide its memory alike between cache and shared. */
static unsigned allow_all_shared_memory(const tgi_cuda *cuda, tgi_cu_function function) {
    const tgi_cu *cu = &cuda->cu;
    int fixed = 0;
    unsigned status =
        cu->function_attribute(&fixed, TGI_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    if (!status)
        status = cu->set_function_attribute(function,
                                            TGI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            cuda->shared_bytes - fixed);
    if (!status)
        status = cu->set_function_attribute(function,
                                            TGI_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                            TGI_CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    return status;
}

tgi_gpu_function *tgi_cuda_find(tgi_gpu *gpu, tgi_gpu_module *module, const char *name,
                                tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_of(&gpu->device);
    if (!tgi_cuda_enter(cuda, err))
        return NULL;
    tgi_cu_function function = NULL;
    unsigned status = cuda->cu.find_function(&function, (tgi_cu_module)module, name);
    status = status ? status : allow_all_shared_memory(cuda, function);
    tgi_cuda_leave(cuda);
    return tgi_cuda_check(cuda, status, "load a kernel", err) ? (tgi_gpu_function *)function : NULL;
}

void tgi_cuda_free_module(tgi_gpu *gpu, tgi_gpu_module *module) {
    const tgi_cuda *cuda = tgi_cuda_of(&gpu->device);
    if (!tgi_cuda_enter(cuda, NULL))
        return;
    cuda->cu.unload_module((tgi_cu_module)module);
    tgi_cuda_leave(cuda);
}
