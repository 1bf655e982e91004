/* The device that drivers share: its compiled kernels, launches and faults. */
#include "gpu/gpu.h"

extern const char tgi_source_abi[], tgi_source_common[];

/* One kernel. The first entry of a source owns its text and its module. */
typedef struct tgi_gpu_compiled {
    char *source, *name;
    tgi_gpu_module *module;
    tgi_gpu_function *function;
    bool is_first;
} compiled;

bool tgi_gpu_open(tgi_gpu *gpu, const tgi_gpu_driver *driver, const tg_device_options *options,
                  tg_error *err) {
    gpu->driver = driver;
    gpu->device.allocator = options->allocator;
    tgi_mutex_init(&gpu->lock);
    gpu->device.threads = tgi_threads_new(
        &options->allocator, options->threads ? options->threads : tgi_usable_cores(), err);
    return gpu->device.threads;
}

static void free_compiled(tgi_gpu *gpu, const compiled *entry) {
    if (entry->function && gpu->driver->free_function)
        gpu->driver->free_function(gpu, entry->function);
    tgi_free(&gpu->device.allocator, entry->name);
    if (!entry->is_first)
        return;
    if (entry->module)
        gpu->driver->free_module(gpu, entry->module);
    tgi_free(&gpu->device.allocator, entry->source);
}

void tgi_gpu_close(tgi_gpu *gpu) {
    while (gpu->compiled.count)
        free_compiled(gpu, &gpu->compiled.items[--gpu->compiled.count]);
    tgi_free(&gpu->device.allocator, gpu->compiled.items);
    tgi_table_free(&gpu->by_source, &gpu->device.allocator);
    tgi_threads_free(gpu->device.threads);
    tgi_mutex_destroy(&gpu->lock);
}

bool tgi_gpu_out_of_memory(const tg_device *device, uint64_t needed, uint64_t left, tg_error *err) {
    return tg_fail(err, TG_ERROR_MEMORY,
                   "out of memory on the device: %llu bytes are needed, and %s has %llu left",
                   (unsigned long long)needed, device->description, (unsigned long long)left);
}

bool tgi_gpu_has_room(const tg_device *device, uint64_t size, uint64_t largest, uint64_t left,
                      tg_error *err) {
    if (size > largest)
        return tg_fail(
            err, TG_ERROR_MEMORY,
            "out of memory on the device: %llu bytes are needed in one buffer, and %s allows %llu",
            (unsigned long long)size, device->description, (unsigned long long)largest);
    return size <= left || tgi_gpu_out_of_memory(device, size, left, err);
}

void *tgi_gpu_allocate_host(tg_device *device, size_t size, tg_error *err) {
    return tgi_alloc_aligned(&device->allocator, size, err);
}

void tgi_gpu_release_host(tg_device *device, void *memory) {
    tgi_free_aligned(&device->allocator, memory);
}

bool tgi_gpu_check_fault(const tgi_fault *fault, int *step, tg_error *err) {
    if (!fault->is_raised)
        return true;
    *step = (int)fault->step;
    if (fault->kind == TGI_FAULT_WINDOW)
        return tgi_fail_window(fault->index, fault->length, fault->size, err);
    return fault->kind == TGI_FAULT_POSITION ? tgi_fail_position(fault->index, fault->size, err)
                                             : tgi_fail_index(fault->index, fault->size, err);
}

static char *join(const tgi_gpu *gpu, const char *const *parts, tg_error *err) {
    size_t size = 1;
    for (const char *const *part = parts; *part; part++)
        size += strlen(*part);
    char *text = tgi_alloc(&gpu->device.allocator, size, 1, err);
    char *end = text;
    for (const char *const *part = parts; text && *part; part++)
        end = stpcpy(end, *part);
    return text;
}

static tgi_gpu_module *compile_module(tgi_gpu *gpu, const char *source, tg_error *err) {
    char *whole = join(
        gpu,
        (const char *[]){gpu->driver->prelude, tgi_source_abi, tgi_source_common, source, NULL},
        err);
    tgi_gpu_module *module = whole ? gpu->driver->compile(gpu, whole, err) : NULL;
    tgi_free(&gpu->device.allocator, whole);
    return module;
}

static tgi_gpu_function *find_or_compile(tgi_gpu *gpu, const char *source, const char *name,
                                         tg_error *err) {
    const uint64_t hash = tgi_hash_string(0, source);
    compiled entry = {.is_first = true};
    for (size_t probe = 0, i = 0; tgi_table_next(&gpu->by_source, hash, &probe, &i);) {
        const compiled *known = &gpu->compiled.items[i];
        if (strcmp(known->source, source) != 0)
            continue;
        if (!strcmp(known->name, name))
            return known->function;
        entry = (compiled){.source = known->source, .module = known->module};
    }
    entry.name = join(gpu, (const char *[]){name, NULL}, err);
    if (entry.is_first) {
        entry.source = join(gpu, (const char *[]){source, NULL}, err);
        entry.module = compile_module(gpu, source, err);
    }
    if (!err->code)
        entry.function = gpu->driver->find(gpu, entry.module, name, err);
    const tg_allocator *allocator = &gpu->device.allocator;
    if (!entry.function || !TGI_RESERVE(allocator, &gpu->compiled, gpu->compiled.count + 1, err) ||
        !tgi_table_add(&gpu->by_source, allocator, hash, gpu->compiled.count, err)) {
        free_compiled(gpu, &entry);
        return NULL;
    }
    gpu->compiled.items[gpu->compiled.count++] = entry;
    return entry.function;
}

tgi_gpu_function *tgi_gpu_compile(tg_device *device, const char *const *parts, const char *name,
                                  tg_error *err) {
    tgi_gpu *gpu = tgi_gpu_of(device);
    char *source = join(gpu, parts, err);
    if (!source)
        return NULL;
    tgi_lock(&gpu->lock);
    tgi_gpu_function *function = find_or_compile(gpu, source, name, err);
    tgi_unlock(&gpu->lock);
    tgi_free(&device->allocator, source);
    return function;
}

bool tgi_gpu_launch(const tgi_call *call, const tgi_launch *launch, tg_error *err) {
    const tgi_gpu *gpu = tgi_gpu_of(call->device);
    if (launch->groups > gpu->max_groups)
        return tg_fail(err, TG_ERROR_LIMIT, "this takes %lld groups of threads, and %s allows %lld",
                       (long long)launch->groups, gpu->device.description,
                       (long long)gpu->max_groups);
    return !launch->groups || gpu->driver->launch(call->queue, launch, err);
}

const tgi_step *tgi_gpu_prepare_fallback(const tgi_preparation *preparation, const tgi_step *step,
                                         const tgi_kernel *shared, tg_error *err) {
    tgi_step *fallback = tgi_pool_copy(preparation->pool, step, 1, sizeof *step, err);
    if (!fallback)
        return NULL;
    fallback->kernel = shared;
    fallback->prepared = NULL;
    return shared->prepare(preparation, fallback, err) ? fallback : NULL;
}

bool tgi_gpu_run_fallback(const tgi_step *fallback, const tgi_call *call, tg_error *err) {
    tgi_call shared = *call;
    shared.step = fallback;
    return fallback->kernel->run(&shared, err);
}
