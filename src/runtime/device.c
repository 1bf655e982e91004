/* The table of back ends, and devices. */
#include "cpu/cpu.h"
#include "gpu/config.h"
#include "gpu/gpu.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_THREADS = 1024 };

static const tgi_backend *const backends[] = {
    &tgi_cpu_backend,
#ifdef TGI_HAS_CUDA
    &tgi_cuda_backend,
#endif
#ifdef TGI_HAS_METAL
    &tgi_metal_backend,
#endif
#ifdef TGI_HAS_OPENCL
    &tgi_opencl_backend,
#endif
};

static const tgi_backend *find_backend(const char *name, int *index, tg_error *err) {
    const size_t length = strcspn(name, ":");
    const char *digits = name + length + (name[length] == ':');
    const size_t digit_count = strspn(digits, "0123456789");
    const bool is_well_formed =
        !name[length] || (digit_count && digit_count < 6 && !digits[digit_count]);
    char names[128];
    tgi_writer writer = tgi_writer_on(names, sizeof names);
    for (size_t i = 0; i < TGI_COUNT(backends); i++) {
        if (is_well_formed && strlen(backends[i]->name) == length &&
            !strncmp(backends[i]->name, name, length)) {
            *index = (int)strtol(digits, NULL, 10);
            return backends[i];
        }
        tgi_write(&writer, "%s%s", i ? ", " : "", backends[i]->name);
    }
    tg_fail(err, TG_ERROR_DEVICE, "there is no device \"%s\"; this build has: %s", name, names);
    return NULL;
}

tg_device *tg_device_new(const tg_device_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_device_options defaults = {0};
    options = options ? options : &defaults;
    if (options->threads < 0 || options->threads > MAX_THREADS) {
        tg_fail(err, TG_ERROR_LIMIT, "a device takes 1 to %d threads, not %d", MAX_THREADS,
                options->threads);
        return NULL;
    }
    int index = 0;
    const tgi_backend *backend = find_backend(options->name ? options->name : "cpu", &index, err);
    tg_device *device = backend ? backend->open(options, index, err) : NULL;
    if (device) {
        device->backend = backend;
        device->allocator = options->allocator;
        device->references = 1;
    }
    return device;
}

void tg_device_free(tg_device *device) {
    tgi_device_release(device);
}

const char *tg_device_description(const tg_device *device) {
    return device ? device->description : "";
}

int tg_device_list(tg_device_info *devices, int capacity, tg_error *err) {
    TGI_ENTER(err, 0);
    if (capacity > 0 && !TGI_REQUIRE(devices, err))
        return 0;
    int count = 0;
    for (size_t i = 0; i < TGI_COUNT(backends); i++) {
        const tgi_backend *backend = backends[i];
        for (int index = 0;; index++, count++) {
            tg_device_info info = {0};
            if (backend->describe ? !backend->describe(index, &info) : index > 0)
                break;
            snprintf(info.name, sizeof info.name, backend->describe ? "%s:%d" : "%s", backend->name,
                     index);
            if (count < capacity)
                devices[count] = info;
        }
    }
    return count;
}

typedef struct allocation {
    tg_device *device;
    void *address;
} allocation;

static void free_allocation(void *object) {
    const allocation *own = object;
    own->device->backend->remote->release(own->device, own->address);
    tgi_device_release(own->device);
}

void *tg_device_alloc(tg_arena *arena, tg_device *device, size_t size, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(device, err))
        return NULL;
    const tgi_remote *remote = device->backend->remote;
    if (!remote)
        return tg_arena_alloc(arena, size, err);
    allocation *own = tg_arena_alloc(arena, sizeof *own, err);
    void *address = own ? remote->allocate(device, size, err) : NULL;
    if (!address)
        return NULL;
    *own = (allocation){device, address};
    tgi_ref(&device->references);
    return tg_arena_defer(arena, free_allocation, own, err) ? address : NULL;
}
