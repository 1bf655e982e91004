/* An ONNX file as it was read. No string is NULL: one that the file leaves out is "". */
#ifndef TGI_ONNX_MODEL_H
#define TGI_ONNX_MODEL_H

#include "tensor/tensor.h"

/* Of graphs within attributes, and of functions that call functions. */
enum { TGI_ONNX_MAX_NESTING = 30 };

/* The numbers of TensorProto.DataType that operators look at. */
enum { TGI_ONNX_UINT4 = 21, TGI_ONNX_INT4 = 22 };

/* TG_NO_DTYPE for an element type that has none, such as strings, FP8 and 4-bit integers. */
tg_dtype tgi_onnx_dtype(int64_t element_type);
/* "float8e4m3fn" and so on, for messages. */
const char *tgi_onnx_type_name(int64_t element_type);

typedef struct tgi_onnx_tensor {
    const char *name;
    int64_t element_type;
    /* Constant. Each 4-bit integer reads as one i8 or u8. NULL for other odd types. */
    const tg_tensor *tensor;
} tgi_onnx_tensor;

typedef struct tgi_onnx_dim {
    int64_t size; /* negative if it is not known */
    const char *name;
} tgi_onnx_dim;

/* An input or output. Those of a function have only names. */
typedef struct tgi_onnx_port {
    const char *name;
    const char *kind;     /* "tensor", "sequence", "optional" and so on; "" if undeclared */
    int64_t element_type; /* 0 if undeclared */
    int rank;             /* -1 if undeclared; it may pass TG_MAX_RANK */
    const tgi_onnx_dim *dims;
} tgi_onnx_port;

/* One value is a list of one. The lists that the file does not give are NULL. */
typedef struct tgi_onnx_attribute {
    const char *name;
    const char *reference; /* the attribute of the enclosing function that gives its value */
    int count;
    const int64_t *integers;
    const double *reals;
    const char *const *strings;
    const tgi_onnx_tensor *tensor; /* a sparse one is made dense */
    const struct tgi_onnx_graph *graph;
} tgi_onnx_attribute;

typedef struct tgi_onnx_node {
    const char *name, *op, *overload;
    const char *domain;                         /* "" for ai.onnx */
    const char *const *inputs, *const *outputs; /* "" for one that is left out */
    const tgi_onnx_attribute *attributes;
    int input_count, output_count, attribute_count;
} tgi_onnx_node;

typedef struct tgi_onnx_graph {
    const tgi_onnx_node *nodes;
    const tgi_onnx_tensor *initializers;
    const tgi_onnx_port *inputs, *outputs;
    int node_count, initializer_count, input_count, output_count;
} tgi_onnx_graph;

typedef struct tgi_onnx_function {
    const char *name, *domain, *overload;
    tgi_onnx_graph body;
    const tgi_onnx_attribute *defaults;
    int default_count;
    int opset; /* of the default domain; 0 if it names none */
} tgi_onnx_function;

typedef struct tgi_onnx_model {
    tgi_onnx_graph graph;
    const tgi_onnx_function *functions;
    int function_count;
    int opset;    /* of the default domain; 0 if it names none */
    int64_t size; /* of the file */
} tgi_onnx_model;

/* The model and its tensors live in `arena`. `map` is as in `tg_onnx_options`. */
const tgi_onnx_model *tgi_onnx_read(tg_arena *arena, const char *path, bool map, tg_error *err);
const tgi_onnx_model *tgi_onnx_read_memory(tg_arena *arena, const void *bytes, size_t size,
                                           bool map, tg_error *err);

#endif
