/* The classes. Selectors, types and numbers are spelled here again, apart from the driver's. */
#include "gpu/metal_mock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

metal_mock mock;

/* clang-format off */
typedef enum kind {
    STRING_CLASS, OPTIONS_CLASS, STRING, ERROR, ARRAY, DEVICE, OPTIONS, LIBRARY, FUNCTION, PIPELINE,
    BUFFER, QUEUE, BATCH, ENCODER
} kind;
/* clang-format on */

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5, MOST = 1024 };

typedef struct size3 {
    unsigned long width, height, depth;
} size3;

typedef struct dispatch {
    struct object *pipeline;
    uint32_t groups;
    uint64_t arguments[4096 / 8];
} dispatch;

/* What a command buffer will do. */
typedef struct work {
    int dispatch_count, buffer_count;
    struct object *buffers[MOST];
    dispatch dispatches[MOST];
} work;

/* A released object stays, so that its use is caught. */
typedef struct object {
    struct object *older;
    kind kind;
    int references;
    struct object *held; /* a batch's queue, an encoder's batch, or an error's text */
    void *memory;        /* a string's text, a buffer's bytes, or a batch's work */
    void *code;          /* of a library, a function or a pipeline */
    size_t size;
    long status, error_code;
    long language, math_mode, math_functions;
    long turn, next_turn; /* a batch's place in its queue; a queue's commits and completions */
    bool is_encoding, has_bytes;
} object;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *newest;
static _Thread_local struct {
    object *objects[MOST];
    size_t count;
    int depth;
} pools;

void mock_require(bool holds, const char *rule) {
    if (holds)
        return;
    fprintf(stderr, "The Metal mock requires that %s.\n", rule);
    abort();
}

__attribute__((destructor)) static void check_for_leaks(void) {
    mock_require(!mock.live_count && !pools.depth, "every object is released by the end");
}

static object *checked(object *self, kind wanted) {
    mock_require(self && self->references > 0 && self->kind == wanted,
                 "an argument is alive and of its class");
    return self;
}

static object *make(object values) {
    object *self = malloc(sizeof *self);
    mock_require(self, "there is memory");
    *self = values;
    self->older = newest;
    self->references = 1;
    if (self->held)
        self->held->references++;
    mock.live_count++;
    return newest = self;
}

static void release(object *self) {
    for (; self; self = self->held) {
        mock_require(self->references > 0, "nothing is released too often");
        if (--self->references)
            return;
        mock_require(!self->is_encoding, "an encoder is ended before it is released");
        mock_require(self->kind != BATCH || self->status != COMMITTED, "all work is waited for");
        free(self->memory);
        mock.live_count--;
    }
}

static object *autoreleased(object values) {
    mock_require(pools.depth && pools.count < MOST, "there is a pool, and it is popped in time");
    return pools.objects[pools.count++] = make(values);
}

static object *string_of(const char *text) {
    return autoreleased((object){.kind = STRING, .memory = strdup(text)});
}

static object *error_of(long code, const char *text) {
    return autoreleased((object){.kind = ERROR, .error_code = code, .held = string_of(text)});
}

static bool fails(void) {
    return ++mock.fallible_count == mock.fail_at;
}

static object *made_unless_failing(object values) {
    return fails() ? NULL : make(values);
}

/* The host's bytes, then the GPU's, which are junk but while a command buffer uses them. */
static char *on_gpu(const object *buffer) {
    return (char *)buffer->memory + (buffer->size + 255) / 256 * 256;
}

static void complete(object *batch) {
    const work *own = batch->memory;
    mock_require(batch->turn == batch->held->next_turn++, "work is waited for in order");
    batch->error_code = mock.batch_error;
    batch->status = mock.batch_error ? FAILED : COMPLETED;
    mock.batch_error = 0;
    mock.pending_count--;
    for (int i = 0; i < own->buffer_count; i++) {
        const object *buffer = checked(own->buffers[i], BUFFER);
        memcpy(on_gpu(buffer), buffer->memory, buffer->size);
    }
    for (int i = 0; batch->status == COMPLETED && i < own->dispatch_count; i++) {
        const dispatch *next = &own->dispatches[i];
        mock_run((mock_kernel *)checked(next->pipeline, PIPELINE)->code, next->arguments,
                 next->groups);
    }
    for (int i = 0; i < own->buffer_count; i++) {
        memcpy(own->buffers[i]->memory, on_gpu(own->buffers[i]), own->buffers[i]->size);
        memset(on_gpu(own->buffers[i]), 0x7f, own->buffers[i]->size);
    }
}

#define IS(text) (!strcmp(selector, text))
#define NEXT(type) va_arg(*arguments, type)
typedef uintptr_t word;
typedef word methods(object *self, const char *selector, va_list *arguments);

static word unknown(const char *selector) {
    fprintf(stderr, "%s: ", selector);
    mock_require(false, "the receiver knows the selector");
    return 0;
}

static word of_foundation(object *self, const char *selector, va_list *arguments) {
    const unsigned long device_count = mock.has_no_device ? 0 : 2;
    if (self->kind == STRING_CLASS && IS("stringWithUTF8String:"))
        return fails() ? 0 : (word)string_of(NEXT(const char *));
    if (self->kind == STRING && IS("UTF8String"))
        return (word)self->memory;
    if (self->kind == ERROR && IS("code"))
        return (word)self->error_code;
    if (self->kind == ERROR && IS("localizedDescription"))
        return (word)self->held;
    if (self->kind == ARRAY && IS("count"))
        return device_count;
    if (self->kind != ARRAY || !IS("objectAtIndex:"))
        return unknown(selector);
    mock_require(NEXT(unsigned long) < device_count, "an index is within its array");
    return (word)autoreleased((object){.kind = DEVICE});
}

static word of_options(object *self, const char *selector, va_list *arguments) {
    if (self->kind == OPTIONS_CLASS && IS("new"))
        return (word)made_unless_failing((object){.kind = OPTIONS, .math_mode = 2});
    if (IS("respondsToSelector:"))
        return !mock.is_before_macos_15 || strncmp(NEXT(const char *), "setMath", 7) != 0;
    if (IS("setLanguageVersion:") && !mock.is_before_macos_15)
        self->language = NEXT(long);
    else if (IS("setMathMode:") && !mock.is_before_macos_15)
        self->math_mode = NEXT(long);
    else if (IS("setMathFloatingPointFunctions:") && !mock.is_before_macos_15)
        self->math_functions = NEXT(long);
    else
        unknown(selector);
    return 0;
}

static object *new_library(va_list *arguments) {
    const char *source = checked(NEXT(object *), STRING)->memory;
    const object *options = checked(NEXT(object *), OPTIONS);
    mock_require(options->math_mode == 0 && options->math_functions == 1, "fast maths is off");
    mock_require(options->language == 196610, "the language is Metal 3.2");
    char log[4096] = "only a warning";
    void *code = fails() ? NULL : mock_compile(source, log, sizeof log);
    *NEXT(object **) = error_of(code ? 4 : 3, log);
    return code ? make((object){.kind = LIBRARY, .code = code}) : NULL;
}

static object *new_pipeline(va_list *arguments) {
    void *code = checked(NEXT(object *), FUNCTION)->code;
    object *pipeline = made_unless_failing((object){.kind = PIPELINE, .code = code});
    if (!pipeline)
        *NEXT(object **) = error_of(2, "mock failure");
    return pipeline;
}

static object *new_buffer(va_list *arguments) {
    const size_t size = NEXT(unsigned long);
    mock_require(size && size <= MOCK_LARGEST_BUFFER, "a buffer's length is within the limits");
    mock_require(NEXT(unsigned long) == 512, "a buffer is shared and tracked");
    return fails() ? NULL
                   : make((object){.kind = BUFFER, .memory = calloc(2, size + 256), .size = size});
}

static word of_device(object *self, const char *selector, va_list *arguments) {
    (void)self;
    if (IS("name"))
        return (word)string_of("mock");
    if (IS("supportsFamily:"))
        return NEXT(long) == 5001 && !mock.lacks_metal_3;
    if (IS("maxBufferLength"))
        return MOCK_LARGEST_BUFFER;
    if (IS("recommendedMaxWorkingSetSize"))
        return MOCK_MEMORY;
    if (IS("newCommandQueue"))
        return (word)made_unless_failing((object){.kind = QUEUE});
    if (IS("newBufferWithLength:options:"))
        return (word)new_buffer(arguments);
    if (IS("newLibraryWithSource:options:error:"))
        return (word)new_library(arguments);
    if (IS("newComputePipelineStateWithFunction:error:"))
        return (word)new_pipeline(arguments);
    return unknown(selector);
}

static word of_resources(object *self, const char *selector, va_list *arguments) {
    if (self->kind == LIBRARY && IS("newFunctionWithName:")) {
        void *code = dlsym(self->code, checked(NEXT(object *), STRING)->memory);
        return code ? (word)made_unless_failing((object){.kind = FUNCTION, .code = code}) : 0;
    }
    if (self->kind == PIPELINE && IS("maxTotalThreadsPerThreadgroup"))
        return mock.has_small_groups ? 128 : MOCK_GROUP_SIZE;
    if (self->kind == BUFFER && IS("contents"))
        return (word)self->memory;
    if (self->kind == BUFFER && IS("gpuAddress"))
        return (word)on_gpu(self);
    if (self->kind != QUEUE || !IS("commandBuffer"))
        return unknown(selector);
    mock_require(self->turn - self->next_turn < 64, "a queue has at most 64 command buffers");
    return fails() ? 0
                   : (word)autoreleased(
                         (object){.kind = BATCH, .held = self, .memory = calloc(1, sizeof(work))});
}

static word of_batch(object *self, const char *selector, va_list *arguments) {
    (void)arguments;
    if (IS("status"))
        return (word)self->status;
    if (IS("error"))
        return self->status == FAILED ? (word)error_of(self->error_code, "mock failure") : 0;
    if (IS("waitUntilCompleted")) {
        mock_require(self->status != NOT_ENQUEUED, "what is waited for was committed");
        if (self->status == COMMITTED)
            complete(self);
        return 0;
    }
    mock_require(self->status == NOT_ENQUEUED && !self->is_encoding,
                 "a command buffer is not yet committed, and has no open encoder");
    if (IS("commit")) {
        self->status = COMMITTED;
        self->turn = self->held->turn++;
        mock.commit_count++;
        if (++mock.pending_count > mock.most_pending)
            mock.most_pending = mock.pending_count;
        return 0;
    }
    if (!IS("computeCommandEncoder"))
        return unknown(selector);
    self->is_encoding = !fails();
    return self->is_encoding
               ? (word)autoreleased((object){.kind = ENCODER, .held = self, .is_encoding = true})
               : 0;
}

static void use_buffer(work *own, va_list *arguments) {
    object *buffer = checked(NEXT(object *), BUFFER);
    mock_require(NEXT(unsigned long) == 3, "a buffer is used to read and write");
    int place = 0;
    while (place < own->buffer_count && own->buffers[place] != buffer)
        place++;
    own->buffer_count += place == own->buffer_count;
    own->buffers[place] = buffer;
}

static word of_encoder(object *self, const char *selector, va_list *arguments) {
    work *own = self->held->memory;
    mock_require(self->is_encoding, "an encoder has not ended");
    mock_require(own->dispatch_count < MOST && own->buffer_count < MOST, "batches are short");
    dispatch *next = &own->dispatches[own->dispatch_count];
    if (IS("endEncoding")) {
        self->is_encoding = self->held->is_encoding = false;
    } else if (IS("setComputePipelineState:")) {
        next->pipeline = checked(NEXT(object *), PIPELINE);
    } else if (IS("useResource:usage:")) {
        use_buffer(own, arguments);
    } else if (IS("setBytes:length:atIndex:")) {
        const void *bytes = NEXT(const void *);
        const size_t size = NEXT(unsigned long);
        mock_require(size <= 4096 && NEXT(unsigned long) == 0, "the arguments fit in buffer 0");
        memcpy(next->arguments, bytes, size);
        self->has_bytes = true;
    } else if (IS("dispatchThreadgroups:threadsPerThreadgroup:")) {
        const size3 grid = NEXT(size3), group = NEXT(size3);
        mock_require(next->pipeline && self->has_bytes, "a dispatch has a kernel and arguments");
        mock_require(grid.width && grid.width <= UINT32_MAX / MOCK_GROUP_SIZE &&
                         group.width == MOCK_GROUP_SIZE &&
                         grid.height * grid.depth * group.height * group.depth == 1,
                     "a grid is one row of whole groups");
        next->groups = (uint32_t)grid.width;
        self->has_bytes = false;
        own->dispatch_count++;
    } else {
        unknown(selector);
    }
    return 0;
}

/* The 64-bit Linux ABIs pass these arguments in the same way to a variadic function. */
word objc_msgSend(object *self, const char *selector, ...);
const char *sel_registerName(const char *name);
object *objc_getClass(const char *name);
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);
object *MTLCopyAllDevices(void);

word objc_msgSend(object *self, const char *selector, ...) {
    static methods *const classes[] = {[STRING_CLASS] = of_foundation,
                                       [STRING] = of_foundation,
                                       [ERROR] = of_foundation,
                                       [ARRAY] = of_foundation,
                                       [DEVICE] = of_device,
                                       [OPTIONS_CLASS] = of_options,
                                       [OPTIONS] = of_options,
                                       [LIBRARY] = of_resources,
                                       [FUNCTION] = of_resources,
                                       [PIPELINE] = of_resources,
                                       [BUFFER] = of_resources,
                                       [QUEUE] = of_resources,
                                       [BATCH] = of_batch,
                                       [ENCODER] = of_encoder};
    if (!self)
        return 0;
    pthread_mutex_lock(&lock);
    mock_require(pools.depth, "every message is sent within an autorelease pool");
    mock_require(self->references > 0, "a released object gets no message");
    va_list arguments;
    va_start(arguments, selector);
    word result = (word)self;
    if (IS("retain"))
        self->references++;
    else if (IS("release"))
        release(self);
    else
        result = classes[self->kind](self, selector, &arguments);
    va_end(arguments);
    pthread_mutex_unlock(&lock);
    return result;
}

const char *sel_registerName(const char *name) {
    return name;
}

object *objc_getClass(const char *name) {
    static object string = {.kind = STRING_CLASS, .references = 1};
    static object options = {.kind = OPTIONS_CLASS, .references = 1};
    return !strcmp(name, "NSString")            ? &string
           : !strcmp(name, "MTLCompileOptions") ? &options
                                                : NULL;
}

void *objc_autoreleasePoolPush(void) {
    pools.depth++;
    return &pools.objects[pools.count];
}

void objc_autoreleasePoolPop(void *pool) {
    const size_t kept = (size_t)((object **)pool - pools.objects);
    mock_require(pools.depth-- && kept <= pools.count, "a pool is popped once, by its own thread");
    pthread_mutex_lock(&lock);
    while (pools.count > kept)
        release(pools.objects[--pools.count]);
    pthread_mutex_unlock(&lock);
}

object *MTLCopyAllDevices(void) {
    pthread_mutex_lock(&lock);
    object *all = made_unless_failing((object){.kind = ARRAY});
    pthread_mutex_unlock(&lock);
    return all;
}
