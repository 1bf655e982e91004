/* Device memory, streams, launches and graphs. */
#include "gpu/cuda/driver.h"

/* Overlapping launches came with sm_90, and graphs can hold them since CUDA 12.3. */
enum { OVERLAP_ARCHITECTURE = 90, OVERLAP_DRIVER = 12030 };

/* Makes one driver call, `cu.call`, in the device's context. It is made even if `err` is set. */
#define DRIVER(cuda, action, err, call)                                                            \
    (tgi_cuda_enter(cuda, err) && leave_with(cuda, (cuda)->cu.call, action, err))

static bool leave_with(const tgi_cuda *cuda, unsigned status, const char *action, tg_error *err) {
    tgi_cuda_leave(cuda);
    return tgi_cuda_check(cuda, status, action, err);
}

static void *pointer_to(tgi_cu_address address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static void *allocate(tg_device *device, size_t size, tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_of(device);
    tgi_cu_address address = 0;
    if (err->code || !tgi_cuda_enter(cuda, err))
        return NULL;
    const unsigned status = cuda->cu.allocate(&address, size ? size : 1);
    size_t left = 0;
    size_t total = 0;
    if (status == TGI_CUDA_ERROR_OUT_OF_MEMORY && !cuda->cu.memory_left(&left, &total))
        tgi_gpu_out_of_memory(device, size, left, err);
    return leave_with(cuda, status, "allocate device memory", err) ? pointer_to(address) : NULL;
}

static void release(tg_device *device, void *address) {
    if (address)
        (void)DRIVER(tgi_cuda_of(device), "", NULL, release(tgi_address_of(address)));
}

static void *allocate_host(tg_device *device, size_t size, tg_error *err) {
    void *memory = NULL;
    return !err->code &&
                   DRIVER(tgi_cuda_of(device), "allocate pinned host memory", err,
                          allocate_host(&memory, size ? size : 1, TGI_CU_MEMHOSTALLOC_DEVICEMAP))
               ? memory
               : NULL;
}

static void release_host(tg_device *device, void *memory) {
    if (memory)
        (void)DRIVER(tgi_cuda_of(device), "", NULL, release_host(memory));
}

static void close_queue(tgi_queue *shared) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    if (!queue)
        return;
    tg_device *device = &queue->cuda->gpu.device;
    if (queue->stream) {
        (void)DRIVER(queue->cuda, "", NULL, wait(queue->stream));
        (void)DRIVER(queue->cuda, "", NULL, close_stream(queue->stream));
    }
    if (queue->event)
        (void)DRIVER(queue->cuda, "", NULL, free_event(queue->event));
    release(device, queue->counters);
    release_host(device, queue->fault);
    tgi_free(&device->allocator, queue);
}

static tgi_queue *open_queue(tg_device *device, tg_error *err) {
    tgi_cuda *cuda = tgi_cuda_of(device);
    tgi_cuda_queue *queue = tgi_alloc(&device->allocator, 1, sizeof *queue, err);
    if (!queue)
        return NULL;
    const size_t counter_bytes = TGI_CUDA_COUNTERS * sizeof(int32_t);
    queue->cuda = cuda;
    queue->counters = allocate(device, counter_bytes, err);
    queue->fault = allocate_host(device, sizeof *queue->fault, err);
    tgi_cu_address fault = 0;
    if (queue->fault && DRIVER(cuda, "map host memory", err, map_host(&fault, queue->fault, 0)) &&
        DRIVER(cuda, "make a stream", err,
               open_stream(&queue->stream, TGI_CU_STREAM_NON_BLOCKING)) &&
        DRIVER(cuda, "make an event", err,
               make_event(&queue->event, TGI_CU_EVENT_DISABLE_TIMING)) &&
        DRIVER(cuda, "clear device memory", err,
               fill(tgi_address_of(queue->counters), 0, counter_bytes, queue->stream))) {
        *queue->fault = (tgi_fault){0};
        queue->shared.fault = pointer_to(fault);
        return &queue->shared;
    }
    close_queue(&queue->shared);
    return NULL;
}

static tgi_cu_stream stream_for_copy(const tgi_cuda *cuda, tgi_queue *queue) {
    if (!queue)
        return cuda->transfers;
    tgi_cuda_queue_of(queue)->follows_kernel = false;
    return tgi_cuda_queue_of(queue)->stream;
}

static bool upload(tg_device *device, tgi_queue *queue, void *address, const void *host,
                   size_t size, tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_of(device);
    const char *action = "copy to the device";
    if (err->code || !size)
        return !err->code;
    tgi_cu_stream stream = stream_for_copy(cuda, queue);
    return DRIVER(cuda, action, err, upload(tgi_address_of(address), host, size, stream)) &&
           (queue || DRIVER(cuda, action, err, wait(stream)));
}

static bool download(tg_device *device, tgi_queue *queue, void *host, const void *address,
                     size_t size, tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_of(device);
    const char *action = "copy from the device";
    if (err->code || !size)
        return !err->code;
    tgi_cu_stream stream = stream_for_copy(cuda, queue);
    return DRIVER(cuda, action, err, download(host, tgi_address_of(address), size, stream)) &&
           (queue || DRIVER(cuda, action, err, wait(stream)));
}

static bool copy(tgi_queue *queue, void *to, const void *from, size_t size, tg_error *err) {
    const tgi_cuda *cuda = tgi_cuda_queue_of(queue)->cuda;
    return DRIVER(
        cuda, "copy on the device", err,
        copy(tgi_address_of(to), tgi_address_of(from), size, stream_for_copy(cuda, queue)));
}

/* The driver knows no type for memory that it has not mapped. */
static bool is_mapped(const tgi_cuda *cuda, tgi_cu_address address) {
    unsigned type = 0;
    return DRIVER(cuda, "", NULL,
                  pointer_attribute(&type, TGI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
}

/* An allocator may have joined several mappings, so the two ends need not lie in the same one. */
static bool reaches(tg_device *device, const void *address, size_t size) {
    return is_mapped(tgi_cuda_of(device), tgi_address_of(address)) &&
           is_mapped(tgi_cuda_of(device), tgi_address_of(address) + size - 1);
}

static bool follow(tgi_queue *shared, void *stream, tg_error *err) {
    const tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    const char *action = "wait for the caller's stream";
    return DRIVER(queue->cuda, action, err, record_event(queue->event, stream)) &&
           DRIVER(queue->cuda, action, err, await_event(queue->stream, queue->event, 0));
}

static bool finish(tgi_queue *shared, int *step, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    queue->follows_kernel = false;
    if (DRIVER(queue->cuda, "finish the device's work", err, wait(queue->stream)) && !err->code)
        tgi_gpu_check_fault(queue->fault, step, err);
    if (queue->fault->is_raised)
        *queue->fault = (tgi_fault){0};
    return !err->code;
}

bool tgi_cuda_run(tgi_queue *shared, tgi_cuda_launch launch, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    const tgi_cuda *cuda = queue->cuda;
    if (launch.blocks > cuda->gpu.max_groups)
        return tg_fail(err, TG_ERROR_LIMIT, "this takes %lld blocks, and CUDA allows %lld",
                       (long long)launch.blocks, (long long)cuda->gpu.max_groups);
    if (!launch.blocks)
        return true;
    tgi_cu_launch_attribute attributes[2];
    unsigned count = 0;
    if (queue->follows_kernel && cuda->architecture >= OVERLAP_ARCHITECTURE &&
        cuda->driver_version >= OVERLAP_DRIVER)
        attributes[count++] = (tgi_cu_launch_attribute){
            TGI_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    if (launch.cluster)
        attributes[count++] = (tgi_cu_launch_attribute){TGI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                        {launch.cluster, 1, 1}};
    const tgi_cu_launch how = {
        .grid = {(unsigned)launch.blocks, 1, 1},
        .block = {(unsigned)launch.threads, 1, 1},
        .shared_bytes = (unsigned)launch.shared_bytes,
        .stream = queue->stream,
        .attributes = attributes,
        .attribute_count = count,
    };
    void *parameters[] = {(void *)launch.arguments};
    queue->follows_kernel = true;
    return DRIVER(cuda, "launch a kernel", err,
                  launch(&how, (tgi_cu_function)launch.function, parameters, NULL));
}

/* The stricter modes would fail calls that the host program makes meanwhile. */
static bool begin_recording(tgi_queue *shared, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    queue->follows_kernel = false;
    return !err->code && DRIVER(queue->cuda, "record launches", err,
                                begin_capture(queue->stream, TGI_CU_STREAM_CAPTURE_MODE_RELAXED));
}

static tgi_recording *end_recording(tgi_queue *shared, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    const tgi_cuda *cuda = queue->cuda;
    tgi_cu_graph graph = NULL;
    tgi_cu_executable executable = NULL;
    queue->follows_kernel = false;
    if (!DRIVER(cuda, "record launches", err, end_capture(queue->stream, &graph)))
        return NULL;
    if (!err->code)
        (void)DRIVER(cuda, "make a CUDA graph", err, instantiate(&executable, graph, 0));
    (void)DRIVER(cuda, "", NULL, free_graph(graph));
    return err->code ? NULL : (tgi_recording *)executable;
}

static bool replay(tgi_queue *shared, tgi_recording *recording, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    queue->follows_kernel = false;
    return !err->code && DRIVER(queue->cuda, "launch a CUDA graph", err,
                                launch_graph((tgi_cu_executable)recording, queue->stream));
}

static void free_recording(tgi_queue *queue, tgi_recording *recording) {
    if (recording)
        (void)DRIVER(tgi_cuda_queue_of(queue)->cuda, "", NULL,
                     free_executable((tgi_cu_executable)recording));
}

const tgi_remote tgi_cuda_remote = {
    .allocate = allocate,
    .release = release,
    .allocate_host = allocate_host,
    .release_host = release_host,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .upload = upload,
    .download = download,
    .copy = copy,
    .reaches = reaches,
    .follow = follow,
    .finish = finish,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .replay = replay,
    .free_recording = free_recording,
};
