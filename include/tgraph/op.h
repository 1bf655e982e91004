/* Op descriptors: what built-in ops are made of, and how to add one. */
#ifndef TGRAPH_OP_H
#define TGRAPH_OP_H

#include "trace.h"

TG_BEGIN_DECLS

/** What is known of an outlet before a run. */
typedef struct tg_fact {
    tg_dtype dtype;
    tg_shape shape;
    const tg_tensor *constant; /**< the value, for a constant of the program; else NULL */
    bool batched;              /**< the shape depends on the batch symbol */
    void *reserved[2];
} tg_fact;

typedef enum tg_attr_type {
    TG_ATTR_INT = 1,
    TG_ATTR_BOOL,  /**< in `integer` */
    TG_ATTR_DTYPE, /**< in `integer` */
    TG_ATTR_FLOAT,
    TG_ATTR_DIMS, /**< sizes, axes or offsets, symbolic or not */
    TG_ATTR_STRING,
    TG_ATTR_GRAPH,
} tg_attr_type;

/** One attribute of a node. The op's schema says which member counts. */
typedef union tg_attr {
    int64_t integer;
    double real;
    tg_shape dims;
    const char *string;
    const tg_graph *graph;
} tg_attr;

/** One entry of an op's schema. */
typedef struct tg_attr_spec {
    const char *name;
    tg_attr_type type;
} tg_attr_spec;

/** What an op's `infer` is given. It fills the dtype and shape of each output. */
typedef struct tg_inference {
    const struct tg_op *op;
    tg_trace *trace; /**< for `tg_require_equal` and `tg_require_at_most` */
    const tg_attr *attrs;
    const tg_fact *const *inputs;
    int input_count;
    tg_fact *outputs;
    int output_count;
} tg_inference;

/** What an op's `kernel` is given. Views are row-major and never overlap an output. */
typedef struct tg_kernel_call {
    const struct tg_op *op;
    const tg_attr *attrs; /**< every dimension in them is known */
    const tg_view *inputs;
    int input_count;
    const tg_view *outputs;
    int output_count;
    void *scratch; /**< as many bytes as `scratch_size` asked for */
} tg_kernel_call;

/** What an op's `gradient` is given. */
typedef struct tg_backward {
    const struct tg_op *op;
    const tg_attr *attrs;
    const tg_var *inputs;
    int input_count;
    const tg_var *outputs;
    int output_count;
    const tg_var *cotangents; /**< of each output; none unless that is a float */
    const bool *wanted;       /**< by input; only floats are */
    /**
     * By input. They start as none, which means zeros. One with the shape that its input was
     * broadcast to is summed back, and one of another float dtype is cast.
     */
    tg_var *gradients;
} tg_backward;

/** What an op's `batch` is given. */
typedef struct tg_batching {
    const struct tg_op *op;
    const tg_attr *attrs; /**< as they are for one example */
    const tg_var *inputs;
    int input_count;
    const bool *mapped; /**< by input: it has a further first axis, of `size` examples */
    tg_dim size;
    tg_var *outputs; /**< to write, each with that first axis */
    int output_count;
} tg_batching;

enum {
    TG_OP_EFFECT = 1 << 0,  /**< never dropped or merged, and run in the order it was traced */
    TG_OP_BARRIER = 1 << 1, /**< never merged with an equal node or folded; needs `kernel` */
    /** Its attributes, such as addresses, hold only in this process, so no file may have it. */
    TG_OP_TRANSIENT = 1 << 2,
};

/** An op. It must outlive every graph and plan that uses it, so make it `static const`. */
typedef struct tg_op {
    const char *name;          /**< for errors and listings, and how a graph file finds the op */
    const tg_attr_spec *attrs; /**< the schema */
    int attr_count;
    int min_inputs;
    int max_inputs; /**< -1 for any number */
    unsigned flags; /**< of the TG_OP_ values above */
    /** On failure, says only the cause: the op, the scope and the operands' facts are added. */
    bool (*infer)(const tg_inference *inference, tg_error *err);
    /** The reference kernel. It writes every output element, and may run on any thread. */
    bool (*kernel)(const tg_kernel_call *call, tg_error *err);
    /** Optional. The views hold no data yet. It must not shrink as sizes grow. */
    size_t (*scratch_size)(const tg_kernel_call *call);
    /** The op's meaning in other ops. An op needs this or `kernel`. */
    void (*decompose)(const tg_var *inputs, int input_count, const tg_attr *attrs, tg_var *outputs);
    /**
     * Writes the wanted gradients, in ops that are linear in the cotangents. Without it, or if it
     * returns false, the decomposition is differentiated.
     */
    bool (*gradient)(const tg_backward *backward);
    /**
     * Applies the op to a stack of examples, for `tg_vmap`. Without it, or if it returns false, the
     * decomposition is mapped, or else the op runs in a loop.
     */
    bool (*batch)(const tg_batching *batching);
    const void *data; /**< for the callbacks' own use */
    void *reserved[2];
} tg_op;

/** Adds a node of `op`, with one attribute for each entry of its schema, and writes its Vars. */
TG_API void tg_apply(tg_trace *trace, const tg_op *op, const tg_attr *attrs, const tg_var *inputs,
                     int input_count, tg_var *outputs, int output_count);
/** For one output, in the trace of the inputs: `tg_apply_var(&cube_op, NULL, TG_VARS(x))`. */
TG_API tg_var tg_apply_var(const tg_op *op, const tg_attr *attrs, const tg_var *inputs, int count);

/** The built-in op called `name`, or NULL. */
TG_API const tg_op *tg_op_find(const char *name);
/** The built-in ops in turn; NULL past the last. */
TG_API const tg_op *tg_op_at(int index);

TG_END_DECLS
#endif
