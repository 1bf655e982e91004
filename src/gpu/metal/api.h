/*
 * What we use of Metal, Foundation and the Objective-C runtime, as C.
 *
 * We own what comes from `new...` and MTLCopyAllDevices. Any other object lasts only until the
 * autorelease pool is popped, unless it is retained. Metal may autorelease in any call, and a
 * user's thread has no pool, so every message is sent within one of ours.
 */
#ifndef TGI_GPU_METAL_API_H
#define TGI_GPU_METAL_API_H

#include "base/library.h"

typedef struct tgi_object *tgi_id;
typedef const struct tgi_selector *tgi_sel;

typedef struct tgi_metal_size {
    size_t width, height, depth;
} tgi_metal_size;

enum {
    TGI_MTL_GPU_FAMILY_METAL_3 = 5001,
    TGI_MTL_LANGUAGE_VERSION_3_2 = 3 << 16 | 2,
    TGI_MTL_MATH_MODE_SAFE = 0,
    TGI_MTL_MATH_FLOATING_POINT_FUNCTIONS_PRECISE = 1,
    TGI_MTL_RESOURCE_STORAGE_MODE_SHARED = 0,
    TGI_MTL_RESOURCE_HAZARD_TRACKING_MODE_TRACKED = 2 << 8,
    TGI_MTL_RESOURCE_USAGE_READ = 1,
    TGI_MTL_RESOURCE_USAGE_WRITE = 2,
    TGI_MTL_COMMAND_BUFFER_STATUS_COMPLETED = 4,
    TGI_MTL_COMMAND_BUFFER_ERROR_OUT_OF_MEMORY = 8,
};

/* X(name, selector, result, parameters...). NSUInteger is size_t, and NSInteger is long. */
#define TGI_METAL_MESSAGES(X)                                                                      \
    /* NSObject, NSArray, NSString and NSError */                                                  \
    X(new, "new", tgi_id)                                                                          \
    X(retain, "retain", tgi_id)                                                                    \
    X(release, "release", void)                                                                    \
    X(responds_to, "respondsToSelector:", bool, tgi_sel)                                           \
    X(count, "count", size_t)                                                                      \
    X(object_at, "objectAtIndex:", tgi_id, size_t)                                                 \
    X(string_with, "stringWithUTF8String:", tgi_id, const char *)                                  \
    X(text, "UTF8String", const char *)                                                            \
    X(code, "code", long)                                                                          \
    X(description, "localizedDescription", tgi_id)                                                 \
    /* MTLDevice */                                                                                \
    X(name, "name", tgi_id)                                                                        \
    X(supports_family, "supportsFamily:", bool, long)                                              \
    X(largest_buffer, "maxBufferLength", size_t)                                                   \
    X(working_set, "recommendedMaxWorkingSetSize", uint64_t)                                       \
    X(new_buffer, "newBufferWithLength:options:", tgi_id, size_t, size_t)                          \
    X(new_queue, "newCommandQueue", tgi_id)                                                        \
    X(new_library, "newLibraryWithSource:options:error:", tgi_id, tgi_id, tgi_id, tgi_id *)        \
    X(new_pipeline, "newComputePipelineStateWithFunction:error:", tgi_id, tgi_id, tgi_id *)        \
    /* MTLCompileOptions, MTLLibrary and MTLComputePipelineState */                                \
    X(set_language, "setLanguageVersion:", void, size_t)                                           \
    X(set_math_mode, "setMathMode:", void, long)                                                   \
    X(set_math_functions, "setMathFloatingPointFunctions:", void, long)                            \
    X(new_function, "newFunctionWithName:", tgi_id, tgi_id)                                        \
    X(largest_group, "maxTotalThreadsPerThreadgroup", size_t)                                      \
    /* MTLBuffer */                                                                                \
    X(contents, "contents", void *)                                                                \
    X(gpu_address, "gpuAddress", uint64_t)                                                         \
    /* MTLCommandQueue and MTLCommandBuffer */                                                     \
    X(command_buffer, "commandBuffer", tgi_id)                                                     \
    X(compute_encoder, "computeCommandEncoder", tgi_id)                                            \
    X(commit, "commit", void)                                                                      \
    X(wait, "waitUntilCompleted", void)                                                            \
    X(status, "status", size_t)                                                                    \
    X(error, "error", tgi_id)                                                                      \
    /* MTLComputeCommandEncoder */                                                                 \
    X(set_pipeline, "setComputePipelineState:", void, tgi_id)                                      \
    X(set_bytes, "setBytes:length:atIndex:", void, const void *, size_t, size_t)                   \
    X(use_resource, "useResource:usage:", void, tgi_id, size_t)                                    \
    X(dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", void, tgi_metal_size,               \
      tgi_metal_size)                                                                              \
    X(end_encoding, "endEncoding", void)

/* `send` is objc_msgSend, which must be called with the exact type of the method. */
#define TGI_METAL_MESSAGE(name, text, result, ...)                                                 \
    struct {                                                                                       \
        result (*send)(tgi_id, tgi_sel, ##__VA_ARGS__);                                            \
        tgi_sel selector;                                                                          \
    } name;

typedef struct tgi_metal_api {
    tgi_library *library;
    void (*objc_msgSend)(void);
    tgi_sel (*sel_registerName)(const char *name);
    tgi_id (*objc_getClass)(const char *name);
    void *(*objc_autoreleasePoolPush)(void);
    void (*objc_autoreleasePoolPop)(void *pool);
    tgi_id (*MTLCopyAllDevices)(void);
    TGI_METAL_MESSAGES(TGI_METAL_MESSAGE)
} tgi_metal_api;

/* A message to NULL does nothing, and gives 0. */
#define TGI_SEND(api, receiver, message, ...)                                                      \
    (api)->message.send(receiver, (api)->message.selector, ##__VA_ARGS__)

/* The caller closes `api->library`. */
bool tgi_metal_load(tgi_metal_api *api, tg_error *err);

/* Releases an object, which may be NULL, in a pool of its own. */
void tgi_metal_drop(const tgi_metal_api *api, tgi_id object);

/* `action` completes "Metal could not ...". `error` is an NSError, or NULL. */
bool tgi_metal_fail(const tgi_metal_api *api, tg_code code, const char *action, tgi_id error,
                    tg_error *err);

#endif
