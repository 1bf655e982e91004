/*
 * Tensors in a device's own memory. All plans share a copy. That of a mutable tensor lives as long
 * as the tensor, and that of a constant as long as a plan uses it.
 */
#ifndef TGI_COMPILE_RESIDENT_H
#define TGI_COMPILE_RESIDENT_H

#include "compile/backend.h"
#include "tensor/mirror.h"

typedef struct tgi_resident {
    tgi_mirror mirror;
    tg_device *device;
    void *address;

    /* Only for constants. The list's lock guards the other two. */
    struct tgi_copy_list *list;
    struct tgi_resident *next;
    int64_t users;
} tgi_resident;

/* Retained. A constant is uploaded here, and a mutable tensor by `tgi_mirror_refresh`. */
tgi_resident *tgi_resident_of(tg_device *device, const tg_tensor *tensor, tg_error *err);

/* How constant tensors become one block on a device. */
typedef struct tgi_recipe {
    const tg_tensor *const *parts;
    int count;
    uint64_t variant; /* tells the recipes for these parts apart; 0 is their plain bytes */
    size_t size;
    void (*upload)(const struct tgi_recipe *recipe, tg_device *device, char *address,
                   tg_error *err);
} tgi_recipe;

/* Retained. It uploads only if the device has no such block. */
tgi_resident *tgi_resident_from(tg_device *device, const tgi_recipe *recipe, tg_error *err);

/* Accepts NULL. */
void tgi_resident_release(tgi_resident *resident);

#endif
