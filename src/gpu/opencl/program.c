/* Compiling and launching kernels. A module is a `cl_program`, and a function a `cl_kernel`. */
#include "gpu/opencl/opencl.h"

#include <stdio.h>

extern const char tgi_source_opencl_prelude[];

static void report_build_failure(tgi_opencl *opencl, cl_program program, tg_error *err) {
    const tg_allocator *allocator = &opencl->gpu.device.allocator;
    size_t size = 0;
    opencl->api.clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = tgi_alloc(allocator, size + 1, 1, err);
    if (!log)
        return;
    opencl->api.clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    tg_fail(err, TG_ERROR_DEVICE, "OpenCL could not compile a kernel: %s", log);
    tgi_free(allocator, log);
}

static tgi_gpu_module *compile(tgi_gpu *gpu, const char *source, tg_error *err) {
    tgi_opencl *opencl = (tgi_opencl *)gpu;
    cl_int status = CL_SUCCESS;
    cl_program program =
        opencl->api.clCreateProgramWithSource(opencl->context, 1, &source, NULL, &status);
    if (!tgi_opencl_check(status, "read a kernel", err))
        return NULL;
    /* Some drivers print warnings. */
    char options[96];
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w -DHAS_F64=%d%s", gpu->has_f64,
             opencl->divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    status = opencl->api.clBuildProgram(program, 1, &opencl->id, options, NULL, NULL);
    if (status == CL_BUILD_PROGRAM_FAILURE)
        report_build_failure(opencl, program, err);
    if (tgi_opencl_check(status, "compile a kernel", err))
        return (tgi_gpu_module *)program;
    opencl->api.clReleaseProgram(program);
    return NULL;
}

static tgi_gpu_function *find(tgi_gpu *gpu, tgi_gpu_module *module, const char *name,
                              tg_error *err) {
    cl_int status = CL_SUCCESS;
    cl_kernel kernel = ((tgi_opencl *)gpu)->api.clCreateKernel((cl_program)module, name, &status);
    return tgi_opencl_check(status, "load a kernel", err) ? (tgi_gpu_function *)kernel : NULL;
}

static void free_function(tgi_gpu *gpu, tgi_gpu_function *function) {
    ((tgi_opencl *)gpu)->api.clReleaseKernel((cl_kernel)function);
}

static void free_module(tgi_gpu *gpu, tgi_gpu_module *module) {
    ((tgi_opencl *)gpu)->api.clReleaseProgram((cl_program)module);
}

/* Turns each address into an offset and a buffer, as the prelude expects. */
static cl_int set_arguments(const tgi_opencl *opencl, const tgi_launch *launch) {
    cl_kernel kernel = (cl_kernel)launch->function;
    int64_t words[TGI_GPU_MAX_ARGUMENT_SIZE / sizeof(int64_t)];
    memcpy(words, launch->arguments, launch->size);
    cl_int status = CL_SUCCESS;
    for (int i = 0; status == CL_SUCCESS && i < TGI_GPU_MAX_ADDRESSES; i++) {
        cl_mem memory = i < launch->address_count
                            ? tgi_opencl_locate(opencl, (tgi_address)words[i], &words[i])
                            : NULL;
        status = opencl->api.clSetKernelArg(kernel, (cl_uint)i + 1, sizeof memory, &memory);
    }
    return status == CL_SUCCESS ? opencl->api.clSetKernelArg(kernel, 0, launch->size, words)
                                : status;
}

static bool launch_kernel(tgi_queue *queue, const tgi_launch *launch, tg_error *err) {
    const tgi_opencl_queue *own = (const tgi_opencl_queue *)queue;
    tgi_opencl *opencl = own->opencl;
    const size_t group_size = TGI_GROUP_SIZE, threads = (size_t)launch->groups * group_size;
    tgi_lock(&opencl->lock);
    cl_int status = set_arguments(opencl, launch);
    if (status == CL_SUCCESS)
        status = opencl->api.clEnqueueNDRangeKernel(own->commands, (cl_kernel)launch->function, 1,
                                                    NULL, &threads, &group_size, 0, NULL, NULL);
    tgi_unlock(&opencl->lock);
    return tgi_opencl_check(status, "launch a kernel", err);
}

const tgi_gpu_driver tgi_opencl_driver = {.prelude = tgi_source_opencl_prelude,
                                          .compile = compile,
                                          .find = find,
                                          .free_function = free_function,
                                          .free_module = free_module,
                                          .launch = launch_kernel};
