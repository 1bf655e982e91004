/* The Metal driver. */
#ifndef TGI_GPU_METAL_METAL_H
#define TGI_GPU_METAL_METAL_H

#include "gpu/gpu.h"
#include "gpu/metal/api.h"

/* The host and the GPU see one memory, at different addresses. A device address is the host's. */
typedef struct tgi_metal_buffer {
    tgi_id object;
    tgi_address start, start_on_gpu;
    size_t size;
} tgi_metal_buffer;

typedef struct tgi_metal {
    tgi_gpu gpu;
    tgi_metal_api api;
    tgi_id device, compile_options;
    uint64_t largest_buffer, memory_size;

    tgi_mutex lock;                      /* guards what follows */
    TGI_ARRAY(tgi_metal_buffer) buffers; /* in the order of their starts */
    uint64_t memory_in_use;
} tgi_metal;

void *tgi_metal_allocate(tg_device *device, size_t size, tg_error *err);
void tgi_metal_release(tg_device *device, void *address);
/* The buffer that `address` lies in, or else one of zeros. */
tgi_metal_buffer tgi_metal_locate(tgi_metal *metal, tgi_address address);

bool tgi_metal_launch(tgi_queue *queue, const tgi_launch *launch, tg_error *err);

extern const tgi_remote tgi_metal_remote;
extern const tgi_gpu_driver tgi_metal_driver;

#endif
