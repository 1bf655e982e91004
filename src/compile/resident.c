#include "compile/resident.h"

enum { UPLOAD_CHUNK = 8 << 20 };

void tgi_device_release(tg_device *device) {
    if (!device || !tgi_unref(&device->references))
        return;
    const tg_allocator allocator = device->allocator;
    device->backend->close(device);
    tgi_free(&allocator, device);
}

static void destroy(tgi_source *source) {
    tgi_resident *resident = (tgi_resident *)source;
    if (resident->address)
        resident->device->backend->remote->release(resident->device, resident->address);
    tgi_device_release(resident->device);
    tgi_heap_free(resident);
}

static const tgi_source_type resident_type = {.destroy = destroy};

static bool push(tgi_mirror *mirror, const void *host, size_t size, tg_error *err) {
    const tgi_resident *resident = (tgi_resident *)mirror;
    tg_device *device = resident->device;
    return !size ||
           device->backend->remote->upload(device, NULL, resident->address, host, size, err);
}

static bool pull(tgi_mirror *mirror, void *host, size_t size, tg_error *err) {
    const tgi_resident *resident = (tgi_resident *)mirror;
    tg_device *device = resident->device;
    return !size ||
           device->backend->remote->download(device, NULL, host, resident->address, size, err);
}

/* A piece at a time, so that a weight still in its file is never whole in host memory. */
static void upload_constant(const tgi_resident *resident, const tg_tensor *tensor, tg_error *err) {
    tg_device *device = resident->device;
    const size_t size = tg_tensor_bytes(tensor);
    char *chunk =
        tgi_realloc(&device->allocator, NULL, size < UPLOAD_CHUNK ? size : UPLOAD_CHUNK, err);
    for (size_t done = 0; !err->code && done < size; done += UPLOAD_CHUNK) {
        const size_t piece = size - done < UPLOAD_CHUNK ? size - done : UPLOAD_CHUNK;
        if (tgi_tensor_read_bytes(tensor, done, chunk, piece, err))
            device->backend->remote->upload(device, NULL, (char *)resident->address + done, chunk,
                                            piece, err);
    }
    tgi_free(&device->allocator, chunk);
}

typedef struct request {
    tg_device *device;
    const tg_tensor *tensor;
} request;

static tgi_source *make(void *context, tg_error *err) {
    const request *wanted = context;
    tgi_resident *resident = tgi_heap_alloc(wanted->tensor->heap, sizeof *resident, err);
    if (!resident)
        return NULL;
    *resident = (tgi_resident){{{&resident_type, 1}, push, pull}, wanted->device};
    tgi_ref(&wanted->device->references);
    resident->address = wanted->device->backend->remote->allocate(
        wanted->device, tg_tensor_bytes(wanted->tensor), err);
    if (resident->address && !wanted->tensor->is_mutable)
        upload_constant(resident, wanted->tensor, err);
    if (!err->code)
        return &resident->mirror.source;
    destroy(&resident->mirror.source);
    return NULL;
}

tgi_resident *tgi_resident_of(tg_device *device, const tg_tensor *tensor, tg_error *err) {
    request wanted = {device, tensor};
    return (tgi_resident *)tgi_tensor_form(&tensor, 1, &resident_type, (uintptr_t)device, make,
                                           &wanted, err);
}

void tgi_resident_release(tgi_resident *resident) {
    if (resident)
        tgi_source_release(&resident->mirror.source);
}
