/* What a back end gives the compiler, and what it gets. */
#ifndef TGI_COMPILE_BACKEND_H
#define TGI_COMPILE_BACKEND_H

#include "base/threads.h"
#include "ops/ops.h"
#include "tensor/tensor.h"

#include <tgraph/run.h>

/* An array in a plan: a strided part of one buffer. */
typedef struct tgi_value {
    tg_dtype dtype;
    tg_shape shape;
    tg_dim strides[TG_MAX_RANK]; /* in elements, as is the offset */
    tg_dim offset;
    int buffer;
    int index;                 /* among the plan's values */
    const tg_tensor *constant; /* set if the value is the whole of this constant tensor */
} tgi_value;

enum { TGI_MAX_FORMULA_INPUTS = 8, TGI_MAX_FORMULA_TERMS = 24 };

typedef struct tgi_term {
    tgi_elementwise_id op;
    tg_dtype dtype;
    uint8_t arity;
    uint8_t operands[3]; /* registers */
} tgi_term;

/* Fused elementwise ops. The registers are the inputs, then the terms; the last is the result. */
typedef struct tgi_formula {
    int input_count;
    int term_count;
    tg_dtype input_dtypes[TGI_MAX_FORMULA_INPUTS];
    tgi_term terms[TGI_MAX_FORMULA_TERMS];
} tgi_formula;

/* Initializes the formula that gives its one input as it is. */
#define TGI_COPY_FORMULA(dtype)                                                                    \
    {                                                                                              \
        .input_count = 1, .input_dtypes = { dtype }                                                \
    }

static inline tg_dtype tgi_register_dtype(const tgi_formula *formula, int index) {
    return index < formula->input_count ? formula->input_dtypes[index]
                                        : formula->terms[index - formula->input_count].dtype;
}

enum { TGI_MAX_PRODUCTS = 2, TGI_MAX_PROJECTIONS = 4 };

/* The product of a step's x with the transpose of one weight. */
typedef struct tgi_product {
    tg_quant quant; /* `bits` is 0 for a dense weight */
    int operand;    /* the first of its `tgi_quant_part_count` parts */
} tgi_product;

/*
 * One result [rows, n] of a project step: `formula` over its f32 products, then over the operands
 * from `first_extra` on, which are [rows, n] with a last stride of 0 or 1.
 */
typedef struct tgi_projection {
    int product_count;
    tgi_product products[TGI_MAX_PRODUCTS];
    int first_extra;
    tgi_formula formula;
} tgi_projection;

typedef enum tgi_step_kind {
    TGI_STEP_NODE,    /* `op`, with the node's operands and results */
    TGI_STEP_MAP,     /* `formula`, over operands of the result's shape. With no terms, a copy. */
    TGI_STEP_PROJECT, /* operand 0 is x [rows, k] in f32, and each result has a projection */
    TGI_STEP_BRANCH,  /* go to step `target` unless operand 0 is true; the runner does it */
    TGI_STEP_JUMP,    /* go to step `target`; the runner does it */
                      /*
                       * The head of a loop, which the runner does too. At turn i, each result is element i of its
                       * operand along the first axis. After the last, go to step `target`.
                       */
    TGI_STEP_SCAN,
} tgi_step_kind;

typedef struct tgi_step {
    tgi_step_kind kind;
    const tg_op *op;
    const tg_attr *attrs;
    const tgi_formula *formula;
    const tgi_projection *projections;
    int target;
    const tgi_value **operands;
    int operand_count;
    const tgi_value **results;
    int result_count;

    const struct tgi_kernel *kernel;
    const char *name, *ops; /* for errors and the profile */

    /* These three are for the kernel's `prepare` to set. */
    void *prepared;
    uint64_t
        packed_operands; /* bit i: the kernel holds constant operand i, and gets no data for it */
    const char *kernel_name; /* starts as the kernel's name */
} tgi_step;

/* A runner's stream of work on a device with memory of its own. */
typedef struct tgi_queue tgi_queue;

/* One step in one run. A step whose results are all empty is not run. */
typedef struct tgi_call {
    const tgi_step *step;
    tg_device *device;
    const tg_attr *attrs; /* every dimension in them is known */
    const tg_view *const *operands;
    const tg_view *const *results;
    void *scratch; /* aligned to TGI_ALIGNMENT */
    tgi_queue *queue;
    int index; /* of the step */
} tgi_call;

typedef struct tgi_preparation {
    tg_device *device;
    tg_precision precision;
    tgi_pool *pool; /* lives as long as the plan */
} tgi_preparation;

/* The strides that a kernel accepts. The compiler copies whatever does not fit. */
typedef enum tgi_layout {
    TGI_DENSE,   /* row-major */
    TGI_ROWS,    /* the last axis has stride 1, or size 1 */
    TGI_STRIDED, /* anything */
} tgi_layout;

typedef struct tgi_kernel {
    const char *name;
    tgi_layout operand_layout;
    uint64_t
        strided_operands;   /* bit i: operand i may have any strides, whatever the layout above */
    uint64_t cast_operands; /* bit i: operand i may come in f32, for the kernel to cast */
    /* Operand 0 may come in any dtype, for the kernel to cast, unless it is to be f16 or bf16. */
    bool casts_first;
    tgi_layout result_layout;
    /* Result 0 is operand 0, which the kernel updates. On failure it leaves that untouched. */
    bool in_place;
    /* Prepared after the others, so that it can share the weights that they have packed. */
    bool prepares_last;

    /* Optional. `release` is called for each step whose `prepared` is set, even after a failure. */
    bool (*prepare)(const tgi_preparation *preparation, tgi_step *step, tg_error *err);
    void (*release)(tgi_step *step);
    /* Optional. The views hold no data yet. It must not shrink as sizes grow. */
    size_t (*scratch_size)(const tgi_call *call);
    /* It allocates nothing. No result overlaps an operand, unless `in_place`. */
    bool (*run)(const tgi_call *call, tg_error *err);
} tgi_kernel;

/* Launches that can be run again as one. */
typedef struct tgi_recording tgi_recording;

/*
 * What a back end adds when its kernels do not work in host memory. Then every view and scratch of
 * a call holds a device address, on which the host may only do arithmetic, and a kernel's `run`
 * only adds launches to the call's queue. Any thread may call these, and one at a time on a queue.
 */
typedef struct tgi_remote {
    /* Aligned to 256 bytes, as is each buffer and scratch within a workspace. Never NULL for 0. */
    void *(*allocate)(tg_device *device, size_t size, tg_error *err);
    void (*release)(tg_device *device, void *address);
    /* Host memory that is quick to copy to. */
    void *(*allocate_host)(tg_device *device, size_t size, tg_error *err);
    void (*release_host)(tg_device *device, void *memory);

    tgi_queue *(*open_queue)(tg_device *device, tg_error *err);
    void (*close_queue)(tgi_queue *queue);
    /* The host memory is in use until `finish`. With no queue, the copy is complete on return. */
    bool (*upload)(tg_device *device, tgi_queue *queue, void *address, const void *host,
                   size_t size, tg_error *err);
    bool (*download)(tg_device *device, tgi_queue *queue, void *host, const void *address,
                     size_t size, tg_error *err);
    /* Between two places on the device, which do not overlap. */
    bool (*copy)(tgi_queue *queue, void *to, const void *from, size_t size, tg_error *err);
    /* Whether an address from the user starts `size` bytes, at least 1, that `copy` can reach. */
    bool (*reaches)(tg_device *device, const void *address, size_t size);
    /* Optional. Makes later work wait for what is now queued on a stream of the user's. */
    bool (*follow)(tgi_queue *queue, void *stream, tg_error *err);
    /*
     * Waits for the queue, even if `err` is set. If a kernel met a bad index, it fails with that
     * and sets `*step` to its call's index. The queue can then be used again.
     */
    bool (*finish)(tgi_queue *queue, int *step, tg_error *err);

    /* Optional. Between the first two, launches are recorded and not run. */
    bool (*begin_recording)(tgi_queue *queue, tg_error *err);
    /* Ends the recording even if `err` is set. */
    tgi_recording *(*end_recording)(tgi_queue *queue, tg_error *err);
    bool (*replay)(tgi_queue *queue, tgi_recording *recording, tg_error *err);
    void (*free_recording)(tgi_queue *queue, tgi_recording *recording);
} tgi_remote;

struct tgi_schedule;
struct tgi_target;

typedef struct tgi_backend {
    const char *name;
    /* Optional. Fills in the model and the memory. False if there is no such device. */
    bool (*describe)(int index, tg_device_info *info);
    /* Returns zeroed memory from `options->allocator` that starts with a `tg_device`. */
    tg_device *(*open)(const tg_device_options *options, int index, tg_error *err);
    /* Frees what `open` made, but for that memory. */
    void (*close)(tg_device *device);
    /*
     * The kernel for a node, or NULL to use its decomposition or its reference kernel. The kernel
     * for a project node is given project steps. It is not asked about elementwise ops or views.
     */
    const tgi_kernel *(*choose)(const tg_device *device, const tg_op *op, const tg_attr *attrs,
                                const tg_fact *const *inputs, int input_count);
    /* Optional. It may join steps once they are lowered, before their memory is planned. */
    bool (*merge_steps)(struct tgi_schedule *schedule, const struct tgi_target *target,
                        tg_error *err);
    /*
     * Runs every map step, with any strides on its operands and its result. In the commit, an
     * operand may be the very elements of the result.
     */
    const tgi_kernel *map;
    const tgi_remote *remote; /* NULL for the CPU */
} tgi_backend;

struct tg_device {
    /* `open` sets these two, and the runtime the rest. */
    char description[128];
    tgi_threads *threads;

    const tgi_backend *backend;
    tg_allocator allocator;
    atomic_int references;
};

/* Drops a reference. Whatever holds memory of a device's holds one. */
void tgi_device_release(tg_device *device);

#endif
