/*
 * Buffers, copies and queues. OpenCL 1.2 has no device pointers, so an address is a buffer's number
 * in the high bits and an offset in the low ones. A buffer starts in the middle of its range, since
 * an empty view may point before its start.
 */
#include "gpu/opencl/opencl.h"

enum { OFFSET_BITS = 42, MAX_BUFFERS = 1 << 20 };
#define MIDDLE ((tgi_address)1 << (OFFSET_BITS - 1))

static tgi_opencl_buffer *buffer_at(const tgi_opencl *opencl, tgi_address address) {
    const size_t index = (address >> OFFSET_BITS) - 1;
    return index < opencl->buffers.count ? &opencl->buffers.items[index] : NULL;
}

cl_mem tgi_opencl_locate(const tgi_opencl *opencl, tgi_address address, int64_t *offset) {
    const tgi_opencl_buffer *buffer = buffer_at(opencl, address);
    *offset = buffer ? (int64_t)(address % (2 * MIDDLE)) - (int64_t)MIDDLE : 0;
    return buffer ? buffer->memory : NULL;
}

/* Drivers allocate late, and some do not survive running out, so the limits are checked here. */
static tgi_address add_buffer(tgi_opencl *opencl, size_t size, tg_error *err) {
    size_t index = 0;
    while (index < opencl->buffers.count && opencl->buffers.items[index].memory)
        index++;
    if (index == MAX_BUFFERS)
        return tg_fail(err, TG_ERROR_LIMIT, "a device holds at most %d buffers", MAX_BUFFERS);
    if (index == opencl->buffers.count &&
        !TGI_PUSH(&opencl->gpu.device.allocator, &opencl->buffers, (tgi_opencl_buffer){0}, err))
        return 0;
    cl_int status = CL_SUCCESS;
    cl_mem memory =
        opencl->api.clCreateBuffer(opencl->context, CL_MEM_READ_WRITE, size, NULL, &status);
    if (!tgi_opencl_check(status, "make a buffer", err))
        return 0;
    opencl->buffers.items[index] = (tgi_opencl_buffer){memory, size};
    opencl->memory_in_use += size;
    return (tgi_address)(index + 1) << OFFSET_BITS | MIDDLE;
}

static void *allocate(tg_device *device, size_t size, tg_error *err) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    size = size ? size : 1;
    tgi_lock(&opencl->lock);
    const tgi_address address =
        !err->code && tgi_gpu_has_room(device, size,
                                       opencl->largest_buffer < MIDDLE ? opencl->largest_buffer
                                                                       : MIDDLE - 1,
                                       opencl->memory_size - opencl->memory_in_use, err)
            ? add_buffer(opencl, size, err)
            : 0;
    tgi_unlock(&opencl->lock);
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): it is never followed */
}

static void release(tg_device *device, void *address) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    tgi_lock(&opencl->lock);
    tgi_opencl_buffer *buffer = buffer_at(opencl, tgi_address_of(address));
    if (buffer) {
        opencl->api.clReleaseMemObject(buffer->memory);
        opencl->memory_in_use -= buffer->size;
        buffer->memory = NULL;
    }
    tgi_unlock(&opencl->lock);
}

static bool copy(tg_device *device, tgi_queue *queue, const void *address, void *host, size_t size,
                 bool to_host, tg_error *err) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    if (!size)
        return true;
    int64_t offset = 0;
    tgi_lock(&opencl->lock);
    cl_mem memory = tgi_opencl_locate(opencl, tgi_address_of(address), &offset);
    tgi_unlock(&opencl->lock);
    cl_command_queue commands = queue ? ((tgi_opencl_queue *)queue)->commands : opencl->copies;
    cl_int status = to_host
                        ? opencl->api.clEnqueueReadBuffer(commands, memory, !queue, (size_t)offset,
                                                          size, host, 0, NULL, NULL)
                        : opencl->api.clEnqueueWriteBuffer(commands, memory, !queue, (size_t)offset,
                                                           size, host, 0, NULL, NULL);
    /* A blocking write may return before other queues can see it. */
    if (status == CL_SUCCESS && !queue && !to_host)
        status = opencl->api.clFinish(commands);
    return tgi_opencl_check(status, to_host ? "copy from the device" : "copy to the device", err);
}

static bool upload(tg_device *device, tgi_queue *queue, void *address, const void *host,
                   size_t size, tg_error *err) {
    return copy(device, queue, address, (void *)host, size, false, err);
}

static bool download(tg_device *device, tgi_queue *queue, void *host, const void *address,
                     size_t size, tg_error *err) {
    return copy(device, queue, address, host, size, true, err);
}

static bool copy_on_device(tgi_queue *queue, void *to, const void *from, size_t size,
                           tg_error *err) {
    const tgi_opencl_queue *own = (const tgi_opencl_queue *)queue;
    tgi_opencl *opencl = own->opencl;
    int64_t offsets[2];
    tgi_lock(&opencl->lock);
    cl_mem source = tgi_opencl_locate(opencl, tgi_address_of(from), &offsets[0]);
    cl_mem target = tgi_opencl_locate(opencl, tgi_address_of(to), &offsets[1]);
    tgi_unlock(&opencl->lock);
    return tgi_opencl_check(opencl->api.clEnqueueCopyBuffer(own->commands, source, target,
                                                            (size_t)offsets[0], (size_t)offsets[1],
                                                            size, 0, NULL, NULL),
                            "copy on the device", err);
}

static bool reaches(tg_device *device, const void *address, size_t size) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    int64_t offset = 0;
    tgi_lock(&opencl->lock);
    const bool fits = tgi_opencl_locate(opencl, tgi_address_of(address), &offset) && offset >= 0 &&
                      (size_t)offset + size <= buffer_at(opencl, tgi_address_of(address))->size;
    tgi_unlock(&opencl->lock);
    return fits;
}

static bool clear_fault(tgi_opencl_queue *queue, tg_error *err) {
    return upload(&queue->opencl->gpu.device, NULL, queue->queue.fault, &(tgi_fault){0},
                  sizeof(tgi_fault), err);
}

static void close_queue(tgi_queue *queue) {
    tgi_opencl_queue *own = (tgi_opencl_queue *)queue;
    if (!own)
        return;
    tgi_opencl *opencl = own->opencl;
    if (own->commands) {
        opencl->api.clFinish(own->commands);
        opencl->api.clReleaseCommandQueue(own->commands);
    }
    release(&opencl->gpu.device, queue->fault);
    tgi_free(&opencl->gpu.device.allocator, own);
}

static tgi_queue *open_queue(tg_device *device, tg_error *err) {
    tgi_opencl *opencl = (tgi_opencl *)device;
    tgi_opencl_queue *own = tgi_alloc(&device->allocator, 1, sizeof *own, err);
    if (!own)
        return NULL;
    cl_int status = CL_SUCCESS;
    own->opencl = opencl;
    own->commands = opencl->api.clCreateCommandQueue(opencl->context, opencl->id, 0, &status);
    tgi_opencl_check(status, "make a queue", err);
    own->queue.fault = allocate(device, sizeof(tgi_fault), err);
    if (own->queue.fault && clear_fault(own, err))
        return &own->queue;
    close_queue(&own->queue);
    return NULL;
}

static bool finish(tgi_queue *queue, int *step, tg_error *err) {
    tgi_opencl_queue *own = (tgi_opencl_queue *)queue;
    tgi_fault fault = {0};
    download(&own->opencl->gpu.device, queue, &fault, queue->fault, sizeof fault, err);
    tgi_opencl_check(own->opencl->api.clFinish(own->commands), "finish its work", err);
    if (!tgi_gpu_check_fault(&fault, step, err))
        clear_fault(own, err);
    return !err->code;
}

const tgi_remote tgi_opencl_remote = {.allocate = allocate,
                                      .release = release,
                                      .allocate_host = tgi_gpu_allocate_host,
                                      .release_host = tgi_gpu_release_host,
                                      .open_queue = open_queue,
                                      .close_queue = close_queue,
                                      .upload = upload,
                                      .download = download,
                                      .copy = copy_on_device,
                                      .reaches = reaches,
                                      .finish = finish};
