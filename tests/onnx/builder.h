/*
 * Writes ONNX files for tests. Each function gives protobuf fields, which JOIN strings together:
 *
 *     proto model = onnx_model(17, JOIN(onnx_input("x", TG_F32, "batch,3"),
 *                                       onnx_node("Softmax", "x", "y", onnx_integer("axis", 1)),
 *                                       onnx_output("y", TG_F32, NULL)));
 *     tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, NULL, &err);
 *
 * Lists of names and sizes are separated by commas. The bytes last until the program ends.
 */
#ifndef TESTS_ONNX_BUILDER_H
#define TESTS_ONNX_BUILDER_H

#include "support/support.h"

typedef struct proto {
    const char *bytes;
    size_t size;
} proto;

#define NOTHING ((proto){"", 0})
#define JOIN(...) proto_join((const proto[]){__VA_ARGS__}, TG_COUNT_OF(proto, __VA_ARGS__))
proto proto_join(const proto *parts, int count);

/* Plain protobuf, for what the rest cannot write. */
proto proto_varint(int64_t value);
proto proto_integer(int number, int64_t value);
proto proto_float(int number, float value);
proto proto_string(int number, const char *text);
proto proto_message(int number, proto fields);

/* A whole file. Functions may be joined to its end. */
proto onnx_model(int opset, proto graph);
/* `name` is "domain.Name". */
proto onnx_function(const char *name, int opset, const char *inputs, const char *outputs,
                    proto nodes);
/* Writes it to a `scratch_path`, and returns that. */
const char *onnx_save(const char *name, proto model);

/* The fields of a graph. NULL `sizes` leave the rank open, and "" is a scalar. */
proto onnx_input(const char *name, tg_dtype dtype, const char *sizes);
proto onnx_output(const char *name, tg_dtype dtype, const char *sizes);
proto onnx_initializer(const char *name, tg_view values);
/* `op` may be "domain.Name". */
proto onnx_node(const char *op, const char *inputs, const char *outputs, proto attributes);

/* Vectors. */
#define ONNX_F32S(...)                                                                             \
    TG_VIEW(((const float[]){__VA_ARGS__}), TG_F32, TG_COUNT_OF(float, __VA_ARGS__))
#define ONNX_I64S(...)                                                                             \
    TG_VIEW(((const int64_t[]){__VA_ARGS__}), TG_I64, TG_COUNT_OF(int64_t, __VA_ARGS__))
/* An initializer that is a vector of i64. */
#define ONNX_LIST(name, ...) onnx_initializer(name, ONNX_I64S(__VA_ARGS__))

/* The fields of a tensor: all but its values, and those of dense `values` or of external ones. */
int onnx_element_type(tg_dtype dtype);
proto onnx_tensor_header(const char *name, int element_type, tg_view shape);
proto onnx_tensor(const char *name, tg_view values);
/* `offset` and `length` may be NULL. */
proto onnx_external_tensor(const char *name, tg_view info, const char *location, const char *offset,
                           const char *length);
/* An initializer of those fields. */
proto onnx_stored(proto tensor);

/* The attributes of a node. */
proto onnx_integer(const char *name, int64_t value);
proto onnx_real(const char *name, float value);
proto onnx_string(const char *name, const char *value);
#define ONNX_INTEGERS(name, ...) onnx_integers(name, ONNX_I64S(__VA_ARGS__))
proto onnx_integers(const char *name, tg_view values);
proto onnx_values(const char *name, tg_view values);
proto onnx_body(const char *name, proto graph);
/* Within a function: takes the value of the caller's attribute `source`. */
proto onnx_reference(const char *name, const char *source);

/* Frees `graph` once it has run on `inputs`, and gives a copy of its output "y". */
tg_view run_once(tg_arena *arena, tg_graph *graph, tg_precision precision,
                 const tg_onnx_sample *inputs, int count, tg_error *err);

#endif
