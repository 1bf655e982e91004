/* Finding and opening an OpenCL device. */
#include "gpu/opencl/opencl.h"

#include <stdio.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64, NEEDED_SHARED_MEMORY = 32768 };

bool tgi_opencl_check(cl_int status, const char *action, tg_error *err) {
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY)
        return tg_fail(err, TG_ERROR_MEMORY, "OpenCL could not %s: out of memory on the %s", action,
                       status == CL_OUT_OF_HOST_MEMORY ? "host" : "device");
    return status == CL_SUCCESS ||
           tg_fail(err, TG_ERROR_DEVICE, "OpenCL could not %s: error %d", action, status);
}

static bool load_driver(tgi_opencl *opencl, tg_error *err) {
#define IMPORT(name) {#name, offsetof(tgi_opencl_api, name)},
    static const tgi_import imports[] = {TGI_OPENCL_FUNCTIONS(IMPORT)};
    static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};
    opencl->library = tgi_library_open(names, imports, TGI_COUNT(imports), &opencl->api, err);
    return opencl->library || tgi_error_prefix(err, "there is no OpenCL driver");
}

/* GPUs are numbered first. A platform that fails to answer has no devices. */
static bool find_device(tgi_opencl *opencl, int index, cl_platform_id *platform, tg_error *err) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    if (opencl->api.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        platform_count = 0;
    static const cl_device_type types[] = {CL_DEVICE_TYPE_GPU,
                                           CL_DEVICE_TYPE_ACCELERATOR | CL_DEVICE_TYPE_CPU};
    int64_t found = 0;
    for (size_t type = 0; type < TGI_COUNT(types); type++) {
        for (int i = 0; i < tgi_min(platform_count, MAX_PLATFORMS); i++) {
            cl_device_id ids[MAX_DEVICES];
            cl_uint count = 0;
            if (opencl->api.clGetDeviceIDs(platforms[i], types[type], MAX_DEVICES, ids, &count))
                continue;
            if (index < found + tgi_min(count, MAX_DEVICES)) {
                opencl->id = ids[index - found];
                *platform = platforms[i];
                return true;
            }
            found += tgi_min(count, MAX_DEVICES);
        }
    }
    return tg_fail(err, TG_ERROR_DEVICE, "there is no device \"opencl:%d\"; OpenCL reports %d",
                   index, (int)found);
}

/* A property that the device does not report is left as it was. */
#define QUERY(opencl, property, value)                                                             \
    (opencl)->api.clGetDeviceInfo((opencl)->id, property, sizeof(value), &(value), NULL)

static bool read_limits(tgi_opencl *opencl, tg_error *err) {
    char name[256] = "unnamed";
    size_t group_size = 0;
    cl_ulong shared_memory = 0;
    cl_uint address_bits = 0;
    cl_device_fp_config f32 = 0, f64 = 0;
    QUERY(opencl, CL_DEVICE_NAME, name);
    QUERY(opencl, CL_DEVICE_MAX_WORK_GROUP_SIZE, group_size);
    QUERY(opencl, CL_DEVICE_LOCAL_MEM_SIZE, shared_memory);
    QUERY(opencl, CL_DEVICE_ADDRESS_BITS, address_bits);
    QUERY(opencl, CL_DEVICE_SINGLE_FP_CONFIG, f32);
    QUERY(opencl, CL_DEVICE_DOUBLE_FP_CONFIG, f64);
    QUERY(opencl, CL_DEVICE_MAX_MEM_ALLOC_SIZE, opencl->largest_buffer);
    QUERY(opencl, CL_DEVICE_GLOBAL_MEM_SIZE, opencl->memory_size);
    tgi_gpu *gpu = &opencl->gpu;
    snprintf(gpu->device.description, sizeof gpu->device.description, "opencl (%.110s)", name);
    gpu->has_f64 = f64;
    gpu->max_groups = address_bits < 64 ? UINT32_MAX / TGI_GROUP_SIZE : INT32_MAX;
    opencl->divides_exactly = f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    return (group_size >= TGI_GROUP_SIZE && shared_memory >= NEEDED_SHARED_MEMORY) ||
           tg_fail(
               err, TG_ERROR_DEVICE,
               "%s has work-groups of %zu with %llu bytes of local memory; %d and %d are needed",
               gpu->device.description, group_size, (unsigned long long)shared_memory,
               TGI_GROUP_SIZE, NEEDED_SHARED_MEMORY);
}

static bool describe(int index, tg_device_info *info) {
    tgi_opencl opencl = {0};
    cl_platform_id platform = NULL;
    tg_error err = {0};
    const bool is_there =
        load_driver(&opencl, &err) && find_device(&opencl, index, &platform, &err);
    if (is_there) {
        char name[256] = "unnamed";
        QUERY(&opencl, CL_DEVICE_NAME, name);
        QUERY(&opencl, CL_DEVICE_GLOBAL_MEM_SIZE, info->memory);
        snprintf(info->model, sizeof info->model, "%.*s", (int)sizeof info->model - 1, name);
    }
    tgi_library_close(opencl.library);
    return is_there;
}

static bool make_context(tgi_opencl *opencl, cl_platform_id platform, tg_error *err) {
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int status = CL_SUCCESS;
    opencl->context = opencl->api.clCreateContext(properties, 1, &opencl->id, NULL, NULL, &status);
    if (opencl->context)
        opencl->copies = opencl->api.clCreateCommandQueue(opencl->context, opencl->id, 0, &status);
    return tgi_opencl_check(status, "open the device", err);
}

static void close_opencl(tg_device *device) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    tgi_gpu_close(&opencl->gpu);
    if (opencl->copies)
        opencl->api.clReleaseCommandQueue(opencl->copies);
    if (opencl->context)
        opencl->api.clReleaseContext(opencl->context);
    tgi_library_close(opencl->library);
    tgi_free(&device->allocator, opencl->buffers.items);
    tgi_mutex_destroy(&opencl->lock);
}

static tg_device *open_opencl(const tg_device_options *options, int index, tg_error *err) {
    tgi_opencl *opencl = tgi_alloc(&options->allocator, 1, sizeof *opencl, err);
    if (!opencl)
        return NULL;
    tgi_mutex_init(&opencl->lock);
    cl_platform_id platform = NULL;
    if (tgi_gpu_open(&opencl->gpu, &tgi_opencl_driver, options, err) && load_driver(opencl, err) &&
        find_device(opencl, index, &platform, err) && read_limits(opencl, err) &&
        make_context(opencl, platform, err))
        return &opencl->gpu.device;
    close_opencl(&opencl->gpu.device);
    tgi_free(&options->allocator, opencl);
    return NULL;
}

const tgi_backend tgi_opencl_backend = {.name = "opencl",
                                        .describe = describe,
                                        .open = open_opencl,
                                        .close = close_opencl,
                                        .choose = tgi_gpu_choose,
                                        .merge_steps = tgi_gpu_pack_weights,
                                        .map = &tgi_gpu_map,
                                        .remote = &tgi_opencl_remote};
