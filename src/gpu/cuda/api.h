/*
 * What we use of the CUDA driver, NVRTC and cuBLASLt, declared here so that building needs no
 * toolkit. A test compares all of it with the toolkit's headers.
 */
#ifndef TGI_GPU_CUDA_API_H
#define TGI_GPU_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

/* Each is X(the toolkit's name, its value), and has the prefix TGI_ here. */
#define TGI_CUDA_CONSTANTS(X)                                                                      \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                                      \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)                                       \
    X(CU_SHAREDMEM_CARVEOUT_MAX_SHARED, 100)                                                       \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                                    \
    X(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                                    \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                                         \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                               \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                                       \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)                                                                \
    X(CUDA_R_32F, 0)                                                                               \
    X(CUDA_R_16F, 2)                                                                               \
    X(CUDA_R_16BF, 14)                                                                             \
    X(CUBLAS_OP_T, 1)                                                                              \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                               \
    X(CUBLAS_COMPUTE_32F, 68)                                                                      \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                            \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                              \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                              \
    X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                                       \
    X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                              \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                 \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                               \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

#define TGI_CUDA_CONSTANT(name, value) TGI_##name = (value),
enum { TGI_CUDA_CONSTANTS(TGI_CUDA_CONSTANT) };

typedef struct CUctx_st *tgi_cu_context;
typedef struct CUstream_st *tgi_cu_stream;
typedef struct CUevent_st *tgi_cu_event;
typedef struct CUmod_st *tgi_cu_module;
typedef struct CUfunc_st *tgi_cu_function;
typedef struct CUgraph_st *tgi_cu_graph;
typedef struct CUgraphExec_st *tgi_cu_executable;
typedef unsigned long long tgi_cu_address;
typedef struct _nvrtcProgram *tgi_nvrtc_program; // NOLINT: the toolkit's name
typedef struct cublasLtContext *tgi_lt_handle;

typedef struct tgi_cu_launch_attribute {
    unsigned id;
    _Alignas(8) int value[16];
} tgi_cu_launch_attribute;

typedef struct tgi_cu_launch {
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    tgi_cu_stream stream;
    tgi_cu_launch_attribute *attributes;
    unsigned attribute_count;
} tgi_cu_launch;

typedef struct tgi_cu_tensor_map {
    _Alignas(128) uint64_t data[16];
} tgi_cu_tensor_map;

/* cuBLASLt is told the size of these three, which has grown from release to release. */
typedef struct tgi_lt_operation {
    uint64_t data[64];
} tgi_lt_operation;
typedef struct tgi_lt_layout {
    uint64_t data[32];
} tgi_lt_layout;
typedef struct tgi_lt_preference {
    uint64_t data[32];
} tgi_lt_preference;

typedef struct tgi_lt_algorithm {
    uint64_t data[8];
} tgi_lt_algorithm;

typedef struct tgi_lt_choice {
    tgi_lt_algorithm algorithm;
    size_t workspace_size;
    unsigned state;
    float waves;
    int reserved[4];
} tgi_lt_choice;

/* Each is X(our name, the symbol, its parameters), and returns an enum that is 0 on success. */
/* clang-format off */
#define TGI_CU_FUNCTIONS(X)                                                                        \
    X(init, cuInit, unsigned)                                                                      \
    X(version, cuDriverGetVersion, int *)                                                          \
    X(error_text, cuGetErrorString, unsigned, const char **)                                       \
    X(device_count, cuDeviceGetCount, int *)                                                       \
    X(device_at, cuDeviceGet, int *, int)                                                          \
    X(device_name, cuDeviceGetName, char *, int, int)                                              \
    X(device_attribute, cuDeviceGetAttribute, int *, unsigned, int)                                \
    X(device_memory, cuDeviceTotalMem_v2, size_t *, int)                                           \
    X(retain_context, cuDevicePrimaryCtxRetain, tgi_cu_context *, int)                             \
    X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                          \
    X(push_context, cuCtxPushCurrent_v2, tgi_cu_context)                                           \
    X(pop_context, cuCtxPopCurrent_v2, tgi_cu_context *)                                           \
    X(allocate, cuMemAlloc_v2, tgi_cu_address *, size_t)                                           \
    X(release, cuMemFree_v2, tgi_cu_address)                                                       \
    X(memory_left, cuMemGetInfo_v2, size_t *, size_t *)                                            \
    X(pointer_attribute, cuPointerGetAttribute, void *, unsigned, tgi_cu_address)                  \
    X(allocate_host, cuMemHostAlloc, void **, size_t, unsigned)                                    \
    X(release_host, cuMemFreeHost, void *)                                                         \
    X(map_host, cuMemHostGetDevicePointer_v2, tgi_cu_address *, void *, unsigned)                  \
    X(upload, cuMemcpyHtoDAsync_v2, tgi_cu_address, const void *, size_t, tgi_cu_stream)           \
    X(download, cuMemcpyDtoHAsync_v2, void *, tgi_cu_address, size_t, tgi_cu_stream)               \
    X(copy, cuMemcpyAsync, tgi_cu_address, tgi_cu_address, size_t, tgi_cu_stream)                  \
    X(fill, cuMemsetD8Async, tgi_cu_address, unsigned char, size_t, tgi_cu_stream)                 \
    X(open_stream, cuStreamCreate, tgi_cu_stream *, unsigned)                                      \
    X(close_stream, cuStreamDestroy_v2, tgi_cu_stream)                                             \
    X(wait, cuStreamSynchronize, tgi_cu_stream)                                                    \
    X(make_event, cuEventCreate, tgi_cu_event *, unsigned)                                         \
    X(free_event, cuEventDestroy_v2, tgi_cu_event)                                                 \
    X(record_event, cuEventRecord, tgi_cu_event, tgi_cu_stream)                                    \
    X(await_event, cuStreamWaitEvent, tgi_cu_stream, tgi_cu_event, unsigned)                       \
    X(map_tensor, cuTensorMapEncodeTiled, tgi_cu_tensor_map *, unsigned, uint32_t, void *,         \
      const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, unsigned, unsigned,  \
      unsigned, unsigned)                                                                          \
    X(load_module, cuModuleLoadData, tgi_cu_module *, const void *)                                \
    X(unload_module, cuModuleUnload, tgi_cu_module)                                                \
    X(find_function, cuModuleGetFunction, tgi_cu_function *, tgi_cu_module, const char *)          \
    X(function_attribute, cuFuncGetAttribute, int *, unsigned, tgi_cu_function)                    \
    X(set_function_attribute, cuFuncSetAttribute, tgi_cu_function, unsigned, int)                  \
    X(launch, cuLaunchKernelEx, const tgi_cu_launch *, tgi_cu_function, void **, void **)          \
    X(begin_capture, cuStreamBeginCapture_v2, tgi_cu_stream, unsigned)                             \
    X(end_capture, cuStreamEndCapture, tgi_cu_stream, tgi_cu_graph *)                              \
    X(instantiate, cuGraphInstantiateWithFlags, tgi_cu_executable *, tgi_cu_graph,                 \
      unsigned long long)                                                                          \
    X(free_graph, cuGraphDestroy, tgi_cu_graph)                                                    \
    X(launch_graph, cuGraphLaunch, tgi_cu_executable, tgi_cu_stream)                               \
    X(free_executable, cuGraphExecDestroy, tgi_cu_executable)

#define TGI_NVRTC_FUNCTIONS(X)                                                                     \
    X(version, nvrtcVersion, int *, int *)                                                         \
    X(create, nvrtcCreateProgram, tgi_nvrtc_program *, const char *, const char *, int,            \
      const char *const *, const char *const *)                                                    \
    X(destroy, nvrtcDestroyProgram, tgi_nvrtc_program *)                                           \
    X(compile, nvrtcCompileProgram, tgi_nvrtc_program, int, const char *const *)                   \
    X(log_size, nvrtcGetProgramLogSize, tgi_nvrtc_program, size_t *)                               \
    X(log, nvrtcGetProgramLog, tgi_nvrtc_program, char *)                                          \
    X(binary_size, nvrtcGetCUBINSize, tgi_nvrtc_program, size_t *)                                 \
    X(binary, nvrtcGetCUBIN, tgi_nvrtc_program, char *)

#define TGI_LT_FUNCTIONS(X)                                                                        \
    X(create, cublasLtCreate, tgi_lt_handle *)                                                     \
    X(destroy, cublasLtDestroy, tgi_lt_handle)                                                     \
    X(init_operation, cublasLtMatmulDescInit_internal, tgi_lt_operation *, size_t, unsigned,       \
      unsigned)                                                                                    \
    X(set_operation, cublasLtMatmulDescSetAttribute, tgi_lt_operation *, unsigned, const void *,   \
      size_t)                                                                                      \
    X(init_layout, cublasLtMatrixLayoutInit_internal, tgi_lt_layout *, size_t, unsigned, uint64_t, \
      uint64_t, int64_t)                                                                           \
    X(set_layout, cublasLtMatrixLayoutSetAttribute, tgi_lt_layout *, unsigned, const void *,       \
      size_t)                                                                                      \
    X(init_preference, cublasLtMatmulPreferenceInit_internal, tgi_lt_preference *, size_t)         \
    X(set_preference, cublasLtMatmulPreferenceSetAttribute, tgi_lt_preference *, unsigned,         \
      const void *, size_t)                                                                        \
    X(choose, cublasLtMatmulAlgoGetHeuristic, tgi_lt_handle, tgi_lt_operation *, tgi_lt_layout *,  \
      tgi_lt_layout *, tgi_lt_layout *, tgi_lt_layout *, tgi_lt_preference *, int,                 \
      tgi_lt_choice *, int *)                                                                      \
    X(multiply, cublasLtMatmul, tgi_lt_handle, tgi_lt_operation *, const void *, const void *,     \
      tgi_lt_layout *, const void *, tgi_lt_layout *, const void *, const void *, tgi_lt_layout *, \
      void *, tgi_lt_layout *, const tgi_lt_algorithm *, void *, size_t, tgi_cu_stream)
/* clang-format on */

#define TGI_CUDA_FUNCTION(name, symbol, ...) unsigned (*name)(__VA_ARGS__);

typedef struct tgi_cu {
    TGI_CU_FUNCTIONS(TGI_CUDA_FUNCTION)
} tgi_cu;

typedef struct tgi_nvrtc {
    TGI_NVRTC_FUNCTIONS(TGI_CUDA_FUNCTION)
} tgi_nvrtc;

typedef struct tgi_lt {
    TGI_LT_FUNCTIONS(TGI_CUDA_FUNCTION)
} tgi_lt;

#endif
