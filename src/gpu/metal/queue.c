/*
 * Queues. Launches go in batches, each a command buffer with one serial encoder, so that the GPU
 * works while the host encodes. A copy waits for the launches before it, and is then a memcpy.
 */
#include "gpu/metal/metal.h"

/* A command queue holds 64 command buffers, and blocks when it is asked for more. */
enum { BATCH_LENGTH = 32, MAX_BATCHES = 16 };

typedef struct metal_queue {
    tgi_queue queue;
    tgi_metal *metal;
    tgi_id commands;
    /* A ring. If there is an encoder, it fills the newest batch, and all others are committed. */
    tgi_id batches[MAX_BATCHES];
    size_t begun, retired;
    tgi_id encoder;
    int launch_count; /* of the encoder */
} metal_queue;

static void commit_batch(metal_queue *own) {
    const tgi_metal_api *api = &own->metal->api;
    if (!own->encoder)
        return;
    TGI_SEND(api, own->encoder, end_encoding);
    TGI_SEND(api, own->encoder, release);
    own->encoder = NULL;
    TGI_SEND(api, own->batches[(own->begun - 1) % MAX_BATCHES], commit);
}

static void retire_batch(metal_queue *own, tg_error *err) {
    const tgi_metal_api *api = &own->metal->api;
    tgi_id batch = own->batches[own->retired++ % MAX_BATCHES];
    TGI_SEND(api, batch, wait);
    if (TGI_SEND(api, batch, status) != TGI_MTL_COMMAND_BUFFER_STATUS_COMPLETED) {
        tgi_id error = TGI_SEND(api, batch, error);
        const bool is_memory =
            TGI_SEND(api, error, code) == TGI_MTL_COMMAND_BUFFER_ERROR_OUT_OF_MEMORY;
        tgi_metal_fail(api, is_memory ? TG_ERROR_MEMORY : TG_ERROR_DEVICE, "finish its work", error,
                       err);
    }
    TGI_SEND(api, batch, release);
}

static bool begin_batch(metal_queue *own, tg_error *err) {
    const tgi_metal_api *api = &own->metal->api;
    if (own->begun - own->retired == MAX_BATCHES)
        retire_batch(own, err);
    if (err->code)
        return false;
    tgi_id batch = TGI_SEND(api, own->commands, command_buffer);
    own->encoder = TGI_SEND(api, TGI_SEND(api, batch, compute_encoder), retain);
    if (!own->encoder)
        return tgi_metal_fail(api, TG_ERROR_DEVICE, "begin a command buffer", NULL, err);
    own->batches[own->begun++ % MAX_BATCHES] = TGI_SEND(api, batch, retain);
    own->launch_count = 0;
    return true;
}

/* Waits even if `err` is set. */
static bool drain(tgi_queue *queue, tg_error *err) {
    metal_queue *own = (metal_queue *)queue;
    if (own && own->retired < own->begun) {
        void *pool = own->metal->api.objc_autoreleasePoolPush();
        commit_batch(own);
        while (own->retired < own->begun)
            retire_batch(own, err);
        own->metal->api.objc_autoreleasePoolPop(pool);
    }
    return !err->code;
}

/*
 * Kernels get the GPU's own addresses, since buffers that are bound as arguments may not overlap.
 * Only an empty view lies in no buffer, and it is never read.
 */
static void encode(const metal_queue *own, const tgi_launch *launch) {
    const tgi_metal_api *api = &own->metal->api;
    tgi_address words[TGI_GPU_MAX_ARGUMENT_SIZE / sizeof(tgi_address)];
    memcpy(words, launch->arguments, launch->size);
    TGI_SEND(api, own->encoder, set_pipeline, (tgi_id)launch->function);
    tgi_metal_buffer buffer = {0};
    for (int i = 0; i < launch->address_count; i++) {
        if (!words[i])
            continue;
        if (words[i] - buffer.start >= buffer.size) {
            buffer = tgi_metal_locate(own->metal, words[i]);
            if (buffer.object)
                TGI_SEND(api, own->encoder, use_resource, buffer.object,
                         TGI_MTL_RESOURCE_USAGE_READ | TGI_MTL_RESOURCE_USAGE_WRITE);
        }
        words[i] = buffer.object ? buffer.start_on_gpu + (words[i] - buffer.start) : 0;
    }
    const tgi_metal_size grid = {(size_t)launch->groups, 1, 1}, group = {TGI_GROUP_SIZE, 1, 1};
    TGI_SEND(api, own->encoder, set_bytes, words, launch->size, 0);
    TGI_SEND(api, own->encoder, dispatch, grid, group);
}

bool tgi_metal_launch(tgi_queue *queue, const tgi_launch *launch, tg_error *err) {
    metal_queue *own = (metal_queue *)queue;
    void *pool = own->metal->api.objc_autoreleasePoolPush();
    const bool can_encode = own->encoder || begin_batch(own, err);
    if (can_encode) {
        encode(own, launch);
        if (++own->launch_count == BATCH_LENGTH)
            commit_batch(own);
    }
    own->metal->api.objc_autoreleasePoolPop(pool);
    return can_encode;
}

static bool finish(tgi_queue *queue, int *step, tg_error *err) {
    drain(queue, err);
    if (!tgi_gpu_check_fault(queue->fault, step, err))
        memset(queue->fault, 0, sizeof(tgi_fault));
    return !err->code;
}

/* A blit would take only multiples of 4 bytes. */
static bool copy(tgi_queue *queue, void *to, const void *from, size_t size, tg_error *err) {
    if (drain(queue, err) && size)
        memcpy(to, from, size);
    return !err->code;
}

static bool transfer(tg_device *device, tgi_queue *queue, void *to, const void *from, size_t size,
                     tg_error *err) {
    (void)device;
    return copy(queue, to, from, size, err);
}

static bool reaches(tg_device *device, const void *address, size_t size) {
    const tgi_metal_buffer buffer = tgi_metal_locate((tgi_metal *)device, tgi_address_of(address));
    return buffer.object && size <= buffer.start + buffer.size - tgi_address_of(address);
}

static void close_queue(tgi_queue *queue) {
    metal_queue *own = (metal_queue *)queue;
    if (!own)
        return;
    tg_device *device = &own->metal->gpu.device;
    drain(queue, &(tg_error){0});
    tgi_metal_drop(&own->metal->api, own->commands);
    tgi_metal_release(device, queue->fault);
    tgi_free(&device->allocator, own);
}

static tgi_queue *open_queue(tg_device *device, tg_error *err) {
    metal_queue *own = tgi_alloc(&device->allocator, 1, sizeof *own, err);
    if (!own)
        return NULL;
    own->metal = (tgi_metal *)device;
    const tgi_metal_api *api = &own->metal->api;
    void *pool = api->objc_autoreleasePoolPush();
    own->commands = TGI_SEND(api, own->metal->device, new_queue);
    if (!own->commands)
        tgi_metal_fail(api, TG_ERROR_DEVICE, "make a queue", NULL, err);
    api->objc_autoreleasePoolPop(pool);
    /* Metal clears a new buffer. */
    own->queue.fault = tgi_metal_allocate(device, sizeof(tgi_fault), err);
    if (own->queue.fault)
        return &own->queue;
    close_queue(&own->queue);
    return NULL;
}

const tgi_remote tgi_metal_remote = {.allocate = tgi_metal_allocate,
                                     .release = tgi_metal_release,
                                     .allocate_host = tgi_gpu_allocate_host,
                                     .release_host = tgi_gpu_release_host,
                                     .open_queue = open_queue,
                                     .close_queue = close_queue,
                                     .upload = transfer,
                                     .download = transfer,
                                     .copy = copy,
                                     .reaches = reaches,
                                     .finish = finish};
