/* NOLINTBEGIN(misc-unused-parameters,performance-no-int-to-ptr) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "gpu/cuda_mock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cuda_mock mock = {.version = 13000, .device_count = 2};

static unsigned may_fail(void) {
    return ++mock.calls == mock.fail_at ? TGI_CUDA_ERROR_OUT_OF_MEMORY : 0;
}

unsigned in_context(void) {
    mock.misuses += mock.context_depth != 1;
    return may_fail();
}

/* Every handle is a block of memory, so that the sanitizers see how it is used. */
static unsigned make(void *handle, size_t size) {
    void *block = in_context() ? NULL : calloc(1, size);
    if (!block)
        return TGI_CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(handle, &block, sizeof block);
    mock.live++;
    return 0;
}

static unsigned destroy(void *block) {
    mock.misuses += mock.context_depth != 1 || !block;
    mock.live--;
    free(block);
    return 0;
}

/* NVRTC asks any driver that it finds for this. */
unsigned cuGetExportTable(const void **table, const void *id);

/* clang-format off */
unsigned cuGetExportTable(const void **table, const void *id) { return *table = NULL, 801; }
unsigned cuInit(unsigned flags) { return mock.init_status; }
unsigned cuDriverGetVersion(int *version) { return *version = mock.version, 0; }
unsigned cuGetErrorString(unsigned status, const char **text) { return *text = "mock failure", 0; }
unsigned cuDeviceGetCount(int *count) { return *count = mock.device_count, may_fail(); }
unsigned cuDeviceGet(int *device, int index) { return *device = index, may_fail(); }
unsigned cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "mock"), 0; }
unsigned cuDevicePrimaryCtxRelease_v2(int device) { return mock.live--, 0; }
unsigned cuCtxPushCurrent_v2(tgi_cu_context context) { return mock.context_depth++, 0; }
unsigned cuCtxPopCurrent_v2(tgi_cu_context *context) { return mock.context_depth--, 0; }
unsigned cuMemAlloc_v2(tgi_cu_address *address, size_t size) { return make(address, size); }
unsigned cuMemFree_v2(tgi_cu_address address) { return destroy((void *)address); }
unsigned cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return make(memory, size); }
unsigned cuMemFreeHost(void *memory) { return destroy(memory); }
unsigned cuStreamCreate(tgi_cu_stream *stream, unsigned flags) { return make(stream, 1); }
unsigned cuStreamDestroy_v2(tgi_cu_stream stream) { return destroy(stream); }
unsigned cuStreamSynchronize(tgi_cu_stream stream) { return mock.misuses += *(char *)stream, 0; }
unsigned cuModuleUnload(tgi_cu_module module) { return destroy(module); }
unsigned cuEventCreate(tgi_cu_event *event, unsigned flags) { return make(event, 1); }
unsigned cuEventDestroy_v2(tgi_cu_event event) { return destroy(event); }
unsigned cuEventRecord(tgi_cu_event event, tgi_cu_stream stream) { return in_context(); }
unsigned cuDeviceTotalMem_v2(size_t *size, int device) { return *size = 1 << 30, 0; }
unsigned cuMemGetInfo_v2(size_t *left, size_t *total) { return *left = *total = 0, 0; }
unsigned cuGraphDestroy(tgi_cu_graph graph) { return destroy(graph); }
unsigned cuGraphExecDestroy(tgi_cu_executable executable) { return destroy(executable); }
/* clang-format on */

unsigned cuDeviceGetAttribute(int *value, unsigned which, int device) {
    const int architecture = mock.architecture ? mock.architecture : 80 + 10 * device;
    mock.shared_bytes = (device ? 227 : 163) << 10;
    *value = which == TGI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? architecture / 10
             : which == TGI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? architecture % 10
             : which == TGI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 108 + 24 * device
                                                                         : mock.shared_bytes;
    return may_fail();
}

unsigned cuDevicePrimaryCtxRetain(tgi_cu_context *context, int device) {
    const unsigned status = may_fail();
    *context = (tgi_cu_context)&mock;
    mock.live += !status;
    return status;
}

unsigned cuMemHostGetDevicePointer_v2(tgi_cu_address *address, void *memory, unsigned flags) {
    *address = (uintptr_t)memory;
    return in_context();
}

unsigned cuMemcpyHtoDAsync_v2(tgi_cu_address to, const void *from, size_t size,
                              tgi_cu_stream stream) {
    memcpy((void *)to, from, size);
    return in_context();
}

unsigned cuMemcpyDtoHAsync_v2(void *to, tgi_cu_address from, size_t size, tgi_cu_stream stream) {
    memcpy(to, (void *)from, size);
    return in_context();
}

unsigned cuMemcpyAsync(tgi_cu_address to, tgi_cu_address from, size_t size, tgi_cu_stream stream) {
    memcpy((void *)to, (void *)from, size);
    return in_context();
}

unsigned cuPointerGetAttribute(void *value, unsigned which, tgi_cu_address address) {
    mock.misuses += mock.context_depth != 1;
    return 0;
}

unsigned cuStreamWaitEvent(tgi_cu_stream stream, tgi_cu_event event, unsigned flags) {
    mock.misuses += *(char *)stream;
    return in_context();
}

unsigned cuTensorMapEncodeTiled(tgi_cu_tensor_map *map, unsigned type, uint32_t rank, void *data,
                                const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                                const uint32_t *steps, unsigned interleave, unsigned swizzle,
                                unsigned promotion, unsigned fill) {
    mock.misuses += (uintptr_t)map % 64 || ((uintptr_t)data | strides[0]) % 16 || box[1] > 256;
    return in_context();
}

unsigned cuMemsetD8Async(tgi_cu_address to, unsigned char byte, size_t size, tgi_cu_stream stream) {
    memset((void *)to, byte, size);
    return in_context();
}

unsigned cuModuleLoadData(tgi_cu_module *module, const void *binary) {
    mock.misuses += memcmp(binary, "\177ELF", 4) != 0;
    return make(module, 1);
}

unsigned cuModuleGetFunction(tgi_cu_function *function, tgi_cu_module module, const char *name) {
    *function = (tgi_cu_function)module;
    return in_context();
}

unsigned cuFuncGetAttribute(int *value, unsigned which, tgi_cu_function function) {
    *value = 0;
    return in_context();
}

unsigned cuFuncSetAttribute(tgi_cu_function function, unsigned which, int value) {
    return in_context();
}

unsigned cuLaunchKernelEx(const tgi_cu_launch *launch, tgi_cu_function function, void **parameters,
                          void **extra) {
    mock.misuses += !function || !launch->grid[0] || launch->block[0] > 1024 ||
                    launch->shared_bytes > (unsigned)mock.shared_bytes;
    mock.launches++;
    mock.overlapped_launches += (int)launch->attribute_count;
    return in_context();
}

/* A stream's byte says whether it is being recorded. */
unsigned cuStreamBeginCapture_v2(tgi_cu_stream stream, unsigned mode) {
    const unsigned status = in_context();
    *(char *)stream = (char)!status;
    return status;
}

unsigned cuStreamEndCapture(tgi_cu_stream stream, tgi_cu_graph *graph) {
    mock.misuses += !*(char *)stream;
    *(char *)stream = 0;
    return mock.spoils_captures ? 901 : make(graph, 1);
}

unsigned cuGraphInstantiateWithFlags(tgi_cu_executable *executable, tgi_cu_graph graph,
                                     unsigned long long flags) {
    return make(executable, 1);
}

unsigned cuGraphLaunch(tgi_cu_executable executable, tgi_cu_stream stream) {
    mock.graph_launches++;
    return in_context();
}
/* NOLINTEND(misc-unused-parameters,performance-no-int-to-ptr) */
