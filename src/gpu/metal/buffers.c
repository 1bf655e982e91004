/* Shared buffers, and which of them an address lies in. */
#include "gpu/metal/metal.h"

/* Metal promises no alignment and refuses a length of 0, so each buffer is longer by this. */
enum { ALIGNMENT = 256 };

/* How many buffers start at or before `address`. */
static size_t count_up_to(const tgi_metal *metal, tgi_address address) {
    size_t low = 0, high = metal->buffers.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (metal->buffers.items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

tgi_metal_buffer tgi_metal_locate(tgi_metal *metal, tgi_address address) {
    tgi_lock(&metal->lock);
    const size_t count = count_up_to(metal, address);
    const tgi_metal_buffer buffer = count ? metal->buffers.items[count - 1] : (tgi_metal_buffer){0};
    tgi_unlock(&metal->lock);
    return address - buffer.start < buffer.size ? buffer : (tgi_metal_buffer){0};
}

/* Metal gives out more than the GPU can use at once, and then swaps or fails much later. */
static void insert(tgi_metal *metal, tgi_metal_buffer buffer) {
    const size_t index = count_up_to(metal, buffer.start);
    tgi_metal_buffer *place = &metal->buffers.items[index];
    memmove(place + 1, place, (metal->buffers.count++ - index) * sizeof *place);
    *place = buffer;
    metal->memory_in_use += buffer.size;
}

static void *add_buffer(tgi_metal *metal, size_t size, tg_error *err) {
    const tgi_metal_api *api = &metal->api;
    if (!tgi_gpu_has_room(&metal->gpu.device, size, metal->largest_buffer - ALIGNMENT,
                          metal->memory_size - metal->memory_in_use, err) ||
        !TGI_RESERVE(&metal->gpu.device.allocator, &metal->buffers, metal->buffers.count + 1, err))
        return NULL;
    /* Tracking is what orders one command buffer after another. */
    tgi_id object = TGI_SEND(api, metal->device, new_buffer, size + ALIGNMENT,
                             TGI_MTL_RESOURCE_STORAGE_MODE_SHARED |
                                 TGI_MTL_RESOURCE_HAZARD_TRACKING_MODE_TRACKED);
    char *contents = TGI_SEND(api, object, contents);
    if (!contents) {
        TGI_SEND(api, object, release);
        tg_fail(err, TG_ERROR_MEMORY, "out of memory on the device: %s refused %zu bytes",
                metal->gpu.device.description, size);
        return NULL;
    }
    const size_t padding = -tgi_address_of(contents) % ALIGNMENT;
    insert(metal, (tgi_metal_buffer){object, tgi_address_of(contents + padding),
                                     TGI_SEND(api, object, gpu_address) + padding, size});
    return contents + padding;
}

void *tgi_metal_allocate(tg_device *device, size_t size, tg_error *err) {
    tgi_metal *metal = (tgi_metal *)device;
    if (err->code)
        return NULL;
    void *pool = metal->api.objc_autoreleasePoolPush();
    tgi_lock(&metal->lock);
    void *address = add_buffer(metal, size, err);
    tgi_unlock(&metal->lock);
    metal->api.objc_autoreleasePoolPop(pool);
    return address;
}

void tgi_metal_release(tg_device *device, void *address) {
    tgi_metal *metal = (tgi_metal *)device;
    if (!address)
        return;
    tgi_lock(&metal->lock);
    const size_t index = count_up_to(metal, tgi_address_of(address)) - 1;
    tgi_metal_buffer *place = &metal->buffers.items[index];
    tgi_id object = place->object;
    metal->memory_in_use -= place->size;
    memmove(place, place + 1, (--metal->buffers.count - index) * sizeof *place);
    tgi_unlock(&metal->lock);
    tgi_metal_drop(&metal->api, object);
}
