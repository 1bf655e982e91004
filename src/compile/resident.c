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

static tgi_resident *make_resident(tg_device *device, tgi_heap *heap, size_t size, tg_error *err) {
    tgi_resident *resident = tgi_heap_alloc(heap, sizeof *resident, err);
    if (!resident)
        return NULL;
    *resident = (tgi_resident){{{&resident_type, 1}, push, pull}, device};
    tgi_ref(&device->references);
    resident->address = device->backend->remote->allocate(device, size, err);
    if (resident->address)
        return resident;
    destroy(&resident->mirror.source);
    return NULL;
}

/* The form of some constants that finds their copies, one for each device that is using them. */
typedef struct tgi_copy_list {
    tgi_source source;
    tgi_mutex lock;
    tgi_resident *first;
} copy_list;

static void destroy_list(tgi_source *source) {
    tgi_mutex_destroy(&((copy_list *)source)->lock);
    tgi_heap_free(source);
}

static const tgi_source_type list_type = {.destroy = destroy_list};

static tgi_source *make_list(void *heap, tg_error *err) {
    copy_list *list = tgi_heap_alloc(heap, sizeof *list, err);
    if (!list)
        return NULL;
    *list = (copy_list){{&list_type, 1}};
    tgi_mutex_init(&list->lock);
    return &list->source;
}

static tgi_resident **place_in(copy_list *list, const tg_device *device) {
    tgi_resident **place = &list->first;
    while (*place && (*place)->device != device)
        place = &(*place)->next;
    return place;
}

static tgi_resident *make_copy(tg_device *device, const tgi_recipe *recipe, tg_error *err) {
    tgi_resident *resident = make_resident(device, recipe->parts[0]->heap, recipe->size, err);
    if (!resident)
        return NULL;
    recipe->upload(recipe, device, resident->address, err);
    if (!err->code)
        return resident;
    destroy(&resident->mirror.source);
    return NULL;
}

tgi_resident *tgi_resident_from(tg_device *device, const tgi_recipe *recipe, tg_error *err) {
    copy_list *list =
        (copy_list *)tgi_tensor_form(recipe->parts, recipe->count, &list_type, recipe->variant,
                                     make_list, recipe->parts[0]->heap, err);
    if (!list)
        return NULL;
    tgi_lock(&list->lock);
    tgi_resident **place = place_in(list, device);
    tgi_resident *resident = *place ? *place : make_copy(device, recipe, err);
    if (resident) {
        *place = resident;
        if (!resident->users++)
            resident->list = list;
    }
    tgi_unlock(&list->lock);
    if (!resident)
        tgi_source_release(&list->source);
    return resident;
}

/* A piece at a time, so that a weight still in its file is never whole in host memory. */
static void upload_plain(const tgi_recipe *recipe, tg_device *device, char *address,
                         tg_error *err) {
    const size_t size = recipe->size;
    char *chunk =
        tgi_realloc(&device->allocator, NULL, size < UPLOAD_CHUNK ? size : UPLOAD_CHUNK, err);
    for (size_t done = 0; !err->code && done < size; done += UPLOAD_CHUNK) {
        const size_t piece = size - done < UPLOAD_CHUNK ? size - done : UPLOAD_CHUNK;
        if (tgi_tensor_read_bytes(recipe->parts[0], done, chunk, piece, err))
            device->backend->remote->upload(device, NULL, address + done, chunk, piece, err);
    }
    tgi_free(&device->allocator, chunk);
}

typedef struct request {
    tg_device *device;
    const tg_tensor *tensor;
} request;

static tgi_source *make_mirror(void *context, tg_error *err) {
    const request *wanted = context;
    return (tgi_source *)make_resident(wanted->device, wanted->tensor->heap,
                                       tg_tensor_bytes(wanted->tensor), err);
}

tgi_resident *tgi_resident_of(tg_device *device, const tg_tensor *tensor, tg_error *err) {
    if (!tensor->is_mutable)
        return tgi_resident_from(
            device, &(tgi_recipe){&tensor, 1, 0, tg_tensor_bytes(tensor), upload_plain}, err);
    request wanted = {device, tensor};
    return (tgi_resident *)tgi_tensor_form(&tensor, 1, &resident_type, (uintptr_t)device,
                                           make_mirror, &wanted, err);
}

void tgi_resident_release(tgi_resident *resident) {
    copy_list *list = resident ? resident->list : NULL;
    if (!list) {
        tgi_source_release((tgi_source *)resident);
        return;
    }
    tgi_lock(&list->lock);
    const bool is_unused = !--resident->users;
    if (is_unused)
        *place_in(list, resident->device) = resident->next;
    tgi_unlock(&list->lock);
    if (is_unused)
        destroy(&resident->mirror.source);
    tgi_source_release(&list->source);
}
