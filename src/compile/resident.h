/* Tensors in a device's own memory. A copy belongs to its tensor, so all plans share it. */
#ifndef TGI_COMPILE_RESIDENT_H
#define TGI_COMPILE_RESIDENT_H

#include "compile/backend.h"
#include "tensor/mirror.h"

typedef struct tgi_resident {
    tgi_mirror mirror;
    tg_device *device;
    void *address;
} tgi_resident;

/* Retained. A constant is uploaded here, and a mutable tensor by `tgi_mirror_refresh`. */
tgi_resident *tgi_resident_of(tg_device *device, const tg_tensor *tensor, tg_error *err);
/* Accepts NULL. */
void tgi_resident_release(tgi_resident *resident);

#endif
