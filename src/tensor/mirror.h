/*
 * A mutable tensor's copy on a device. The bytes cross only when the other side needs them, unless
 * the user holds a pointer to the host's: then they cross on every run.
 */
#ifndef TGI_TENSOR_MIRROR_H
#define TGI_TENSOR_MIRROR_H

#include "tensor/tensor.h"

/* One of the tensor's forms. */
typedef struct tgi_mirror {
    tgi_source source;
    bool (*push)(struct tgi_mirror *mirror, const void *host, size_t size, tg_error *err);
    bool (*pull)(struct tgi_mirror *mirror, void *host, size_t size, tg_error *err);
    uint64_t version; /* of the tensor's contents; 0 for none */
} tgi_mirror;

/* Before a device reads its copy, and after it has written it. */
bool tgi_mirror_refresh(const tg_tensor *tensor, tgi_mirror *mirror, tg_error *err);
bool tgi_mirror_changed(const tg_tensor *tensor, tgi_mirror *mirror, tg_error *err);

/* The same for the host's `data`. They take no lock for a tensor that was never on a device. */
bool tgi_host_refresh(const tg_tensor *tensor, tg_error *err);
void tgi_host_changed(const tg_tensor *tensor);

#endif
