/* The OpenCL driver. */
#ifndef TGI_GPU_OPENCL_OPENCL_H
#define TGI_GPU_OPENCL_OPENCL_H

#include "base/library.h"
#include "gpu/gpu.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* clang-format off */
#define TGI_OPENCL_FUNCTIONS(X)                                                                    \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo)                                       \
    X(clCreateContext) X(clReleaseContext)                                                         \
    X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clFinish)                                   \
    X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer)         \
    X(clEnqueueCopyBuffer)                                                                         \
    X(clCreateProgramWithSource) X(clBuildProgram) X(clGetProgramBuildInfo) X(clReleaseProgram)    \
    X(clCreateKernel) X(clReleaseKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel)
/* clang-format on */

#define TGI_OPENCL_POINTER(name) __typeof__(name) *name;
typedef struct tgi_opencl_api {
    TGI_OPENCL_FUNCTIONS(TGI_OPENCL_POINTER)
} tgi_opencl_api;

typedef struct tgi_opencl_buffer {
    cl_mem memory; /* NULL if the number is free */
    size_t size;
} tgi_opencl_buffer;

typedef struct tgi_opencl {
    tgi_gpu gpu;
    tgi_library *library;
    tgi_opencl_api api;
    cl_device_id id;
    cl_context context;
    cl_command_queue copies; /* for those that have no queue */
    bool divides_exactly;
    cl_ulong largest_buffer, memory_size;

    tgi_mutex lock; /* guards what follows, and every kernel's arguments */
    TGI_ARRAY(tgi_opencl_buffer) buffers;
    cl_ulong memory_in_use;
} tgi_opencl;

typedef struct tgi_opencl_queue {
    tgi_queue queue;
    tgi_opencl *opencl;
    cl_command_queue commands;
} tgi_opencl_queue;

/* Fails unless `status` is a success. `action` completes "OpenCL could not ...". */
bool tgi_opencl_check(cl_int status, const char *action, tg_error *err);

/* The buffer that `address` lies in, or NULL, and where in it. The caller holds the lock. */
cl_mem tgi_opencl_locate(const tgi_opencl *opencl, tgi_address address, int64_t *offset);

extern const tgi_remote tgi_opencl_remote;
extern const tgi_gpu_driver tgi_opencl_driver;

#endif
