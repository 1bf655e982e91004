/* The numbers of the fields are those of onnx.proto. */
#include "builder.h"

#include <stdlib.h>
#include <string.h>

static tg_arena *storage;

static void free_storage(void) {
    tg_arena_free(storage);
}

proto proto_join(const proto *parts, int count) {
    tg_error err = {0};
    if (!storage) {
        storage = tg_arena_new(NULL, &err);
        atexit(free_storage);
    }
    size_t size = 0;
    for (int i = 0; i < count; i++)
        size += parts[i].size;
    char *bytes = tg_arena_alloc(storage, size + 1, &err);
    assert_ok(&err);
    size = 0;
    for (int i = 0; i < count; size += parts[i++].size)
        if (parts[i].size)
            memcpy(bytes + size, parts[i].bytes, parts[i].size);
    return (proto){bytes, size};
}

proto proto_varint(int64_t value) {
    char bytes[10];
    size_t size = 0;
    for (uint64_t rest = (uint64_t)value; !size || rest; rest >>= 7)
        bytes[size++] = (char)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
    return JOIN({bytes, size});
}

static proto tag(int64_t number, int type) {
    return proto_varint(number * 8 + type);
}

proto proto_integer(int number, int64_t value) {
    return JOIN(tag(number, 0), proto_varint(value));
}

proto proto_float(int number, float value) {
    return JOIN(tag(number, 5), {(const char *)&value, sizeof value});
}

proto proto_message(int number, proto fields) {
    return JOIN(tag(number, 2), proto_varint((int64_t)fields.size), fields);
}

proto proto_string(int number, const char *text) {
    return proto_message(number, (proto){text, strlen(text)});
}

/* Takes the next of the items between commas. `*list` becomes NULL after the last. */
static proto next_item(const char **list) {
    const proto item = {*list, strcspn(*list, ",")};
    *list = item.bytes[item.size] ? item.bytes + item.size + 1 : NULL;
    return item;
}

static proto names(int number, const char *list) {
    proto fields = NOTHING;
    for (list = *list ? list : NULL; list;)
        fields = JOIN(fields, proto_message(number, next_item(&list)));
    return fields;
}

static proto qualified(int name_number, int domain_number, const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? JOIN(proto_string(name_number, dot + 1),
                      proto_message(domain_number, (proto){name, (size_t)(dot - name)}))
               : proto_string(name_number, name);
}

proto onnx_model(int opset, proto graph) {
    return JOIN(proto_integer(1, 10), proto_message(7, graph),
                proto_message(8, proto_integer(2, opset)));
}

/* A function keeps its nodes in another field than a graph does. */
static proto renumber_nodes(proto nodes) {
    const proto copy = JOIN(nodes);
    uint8_t *bytes = (uint8_t *)copy.bytes;
    for (size_t at = 0; at < copy.size;) {
        bytes[at++] = 7 * 8 + 2;
        size_t length = 0;
        for (int shift = 0; !shift || bytes[at - 1] & 0x80; shift += 7)
            length |= (size_t)(bytes[at++] & 0x7f) << shift;
        at += length;
    }
    return copy;
}

proto onnx_function(const char *name, int opset, const char *inputs, const char *outputs,
                    proto nodes) {
    return proto_message(25,
                         JOIN(qualified(1, 10, name), names(4, inputs), names(5, outputs),
                              renumber_nodes(nodes), proto_message(9, proto_integer(2, opset))));
}

const char *onnx_save(const char *name, proto model) {
    const char *path = scratch_path(name);
    write_file(path, model.bytes, model.size);
    return path;
}

int onnx_element_type(tg_dtype dtype) {
    static const int types[] = {
        [TG_F32] = 1,  [TG_U8] = 2,   [TG_I8] = 3,   [TG_U16] = 4,  [TG_I16] = 5,
        [TG_I32] = 6,  [TG_I64] = 7,  [TG_BOOL] = 9, [TG_F16] = 10, [TG_F64] = 11,
        [TG_U32] = 12, [TG_U64] = 13, [TG_BF16] = 16};
    return types[dtype];
}

static proto port(const char *name, tg_dtype dtype, const char *sizes) {
    proto dims = NOTHING;
    for (const char *rest = sizes && *sizes ? sizes : NULL; rest;) {
        const proto item = next_item(&rest);
        char *end = NULL;
        const int64_t size = strtoll(item.bytes, &end, 10);
        dims = JOIN(dims, proto_message(1, end > item.bytes ? proto_integer(1, size)
                                                            : proto_message(2, item)));
    }
    const proto type =
        JOIN(proto_integer(1, onnx_element_type(dtype)), sizes ? proto_message(2, dims) : NOTHING);
    return JOIN(proto_string(1, name), proto_message(2, proto_message(1, type)));
}

proto onnx_input(const char *name, tg_dtype dtype, const char *sizes) {
    return proto_message(11, port(name, dtype, sizes));
}

proto onnx_output(const char *name, tg_dtype dtype, const char *sizes) {
    return proto_message(12, port(name, dtype, sizes));
}

proto onnx_node(const char *op, const char *inputs, const char *outputs, proto attributes) {
    return proto_message(
        1, JOIN(names(1, inputs), names(2, outputs), qualified(4, 7, op), attributes));
}

proto onnx_tensor_header(const char *name, int element_type, tg_view shape) {
    proto dims = NOTHING;
    for (int axis = 0; axis < shape.rank; axis++)
        dims = JOIN(dims, proto_integer(1, shape.shape[axis]));
    return JOIN(dims, proto_integer(2, element_type), proto_string(8, name));
}

proto onnx_tensor(const char *name, tg_view values) {
    const proto raw = {values.data, (size_t)tg_view_count(values) * tg_dtype_size(values.dtype)};
    return JOIN(onnx_tensor_header(name, onnx_element_type(values.dtype), values),
                proto_message(9, raw));
}

static proto entry(const char *key, const char *value) {
    return value ? proto_message(13, JOIN(proto_string(1, key), proto_string(2, value))) : NOTHING;
}

proto onnx_external_tensor(const char *name, tg_view info, const char *location, const char *offset,
                           const char *length) {
    return JOIN(onnx_tensor_header(name, onnx_element_type(info.dtype), info),
                entry("location", location), entry("offset", offset), entry("length", length),
                proto_integer(14, 1));
}

proto onnx_stored(proto tensor) {
    return proto_message(5, tensor);
}

proto onnx_initializer(const char *name, tg_view values) {
    return onnx_stored(onnx_tensor(name, values));
}

static proto attribute(const char *name, int type, proto value) {
    return proto_message(5, JOIN(proto_string(1, name), value, proto_integer(20, type)));
}

proto onnx_real(const char *name, float value) {
    return attribute(name, 1, proto_float(2, value));
}

proto onnx_integer(const char *name, int64_t value) {
    return attribute(name, 2, proto_integer(3, value));
}

proto onnx_string(const char *name, const char *value) {
    return attribute(name, 3, proto_string(4, value));
}

proto onnx_values(const char *name, tg_view values) {
    return attribute(name, 4, proto_message(5, onnx_tensor("", values)));
}

proto onnx_body(const char *name, proto graph) {
    return attribute(name, 5, proto_message(6, graph));
}

proto onnx_integers(const char *name, tg_view values) {
    proto items = NOTHING;
    for (int64_t i = 0; i < tg_view_count(values); i++)
        items = JOIN(items, proto_integer(8, ((const int64_t *)values.data)[i]));
    return attribute(name, 7, items);
}

proto onnx_reference(const char *name, const char *source) {
    return attribute(name, 0, proto_string(21, source));
}

tg_view run_once(tg_arena *arena, tg_graph *graph, tg_precision precision,
                 const tg_onnx_sample *inputs, int count, tg_error *err) {
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.precision = precision}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    for (int i = 0; i < count; i++)
        tg_set_input(runner, inputs[i].input, inputs[i].values, err);
    tg_run(runner, err);
    const tg_view y =
        tg_tensor_view(tg_tensor_constant(arena, tg_get_output(runner, "y", err), err), err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    return y;
}
