/* The structure of an ONNX file. The numbers of the fields are those of onnx.proto. */
#include "io/source.h"
#include "onnx/tensors.h"

enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSETS = 8, MODEL_FUNCTIONS = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum {
    GRAPH_NODES = 1,
    GRAPH_INITIALIZERS = 5,
    GRAPH_INPUTS = 11,
    GRAPH_OUTPUTS = 12,
    GRAPH_SPARSE = 15
};
enum {
    NODE_INPUTS = 1,
    NODE_OUTPUTS = 2,
    NODE_NAME = 3,
    NODE_OP = 4,
    NODE_ATTRIBUTES = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8
};
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUTS = 4,
    FUNCTION_OUTPUTS = 5,
    FUNCTION_NODES = 7,
    FUNCTION_OPSETS = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULTS = 11,
    FUNCTION_OVERLOAD = 13
};
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_REAL = 2,
    ATTRIBUTE_INTEGER = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_REALS = 7,
    ATTRIBUTE_INTEGERS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE = 22
};
enum { PORT_NAME = 1, PORT_TYPE = 2 };
enum { TYPE_ELEMENT = 1, TYPE_SHAPE = 2, SHAPE_DIMS = 1, DIM_SIZE = 1, DIM_NAME = 2 };

typedef struct parser {
    tgi_onnx_reader reader;
    int depth;
} parser;

typedef void item_reader(parser *from, tgi_span bytes, void *item);

static void open_message(parser *from, tgi_message *message, tgi_span bytes) {
    tgi_message_open(message, &from->reader.wire, bytes);
}

static void *allocate(parser *from, int64_t count, size_t size) {
    return tgi_wire_alloc(&from->reader.wire, count, size);
}

/* Adds to the `count` items that are there. The file may have changed since they were counted. */
static void read_items(parser *from, const tgi_message *message, int number, item_reader *read,
                       void *items, size_t size, int *count) {
    tgi_span bytes = {0};
    for (int64_t left = message->fields[number].count;
         left && items && tgi_message_next(message, number, &bytes); left--)
        read(from, bytes, (char *)items + (size_t)(*count)++ * size);
}

static void *read_list(parser *from, const tgi_message *message, int number, item_reader *read,
                       size_t size, int *count) {
    void *items = allocate(from, message->fields[number].count, size);
    read_items(from, message, number, read, items, size, count);
    return items;
}

static void read_name(parser *from, tgi_span bytes, void *item) {
    *(const char **)item = tgi_wire_string(&from->reader.wire, bytes, true);
}

static void read_text(parser *from, tgi_span bytes, void *item) {
    *(const char **)item = tgi_wire_string(&from->reader.wire, bytes, false);
}

static void read_tensor(parser *from, tgi_span bytes, void *item) {
    *(tgi_onnx_tensor *)item = tgi_onnx_read_tensor(&from->reader, bytes);
}

static void read_sparse(parser *from, tgi_span bytes, void *item) {
    *(tgi_onnx_tensor *)item = tgi_onnx_read_sparse(&from->reader, bytes);
}

static const char *domain_of(const tgi_message *message, int number) {
    const char *domain = tgi_message_name(message, number);
    return strcmp(domain, "ai.onnx") ? domain : "";
}

static void read_dim(parser *from, tgi_span bytes, void *item) {
    tgi_message dim;
    open_message(from, &dim, bytes);
    *(tgi_onnx_dim *)item =
        (tgi_onnx_dim){tgi_message_integer(&dim, DIM_SIZE, -1), tgi_message_name(&dim, DIM_NAME)};
}

static void read_bare_port(parser *from, tgi_span bytes, void *item) {
    *(tgi_onnx_port *)item =
        (tgi_onnx_port){tgi_wire_string(&from->reader.wire, bytes, true), "", .rank = -1};
}

static void read_port(parser *from, tgi_span bytes, void *item) {
    /* By their fields in TypeProto. */
    static const char *const kinds[] = {[1] = "tensor", [4] = "sequence",      [5] = "map",
                                        [7] = "opaque", [8] = "sparse tensor", [9] = "optional"};
    tgi_onnx_port *port = item;
    tgi_message message;
    open_message(from, &message, bytes);
    read_bare_port(from, tgi_message_bytes(&message, PORT_NAME), port);
    open_message(from, &message, tgi_message_bytes(&message, PORT_TYPE));
    for (int number = TGI_COUNT(kinds) - 1; number; number--)
        if (kinds[number] && tgi_message_has(&message, number))
            port->kind = kinds[number];
    open_message(from, &message, tgi_message_bytes(&message, 1));
    port->element_type = tgi_message_integer(&message, TYPE_ELEMENT, 0);
    if (!tgi_message_has(&message, TYPE_SHAPE))
        return;
    open_message(from, &message, tgi_message_bytes(&message, TYPE_SHAPE));
    port->rank = 0;
    port->dims = read_list(from, &message, SHAPE_DIMS, read_dim, sizeof *port->dims, &port->rank);
}

/* The field that holds an attribute's value, or 0. Early files do not give its type. */
static int value_field_of(const tgi_message *attribute) {
    static const uint8_t by_type[] = {
        [1] = ATTRIBUTE_REAL, ATTRIBUTE_INTEGER, ATTRIBUTE_STRING,
        ATTRIBUTE_TENSOR,     ATTRIBUTE_GRAPH,   ATTRIBUTE_REALS,
        ATTRIBUTE_INTEGERS,   ATTRIBUTE_STRINGS, [11] = ATTRIBUTE_SPARSE};
    const int64_t type = tgi_message_integer(attribute, ATTRIBUTE_TYPE, 0);
    for (size_t i = 1; i < TGI_COUNT(by_type); i++)
        if (type ? type == (int64_t)i : tgi_message_has(attribute, by_type[i]))
            return by_type[i];
    return 0;
}

/* Some writers leave out a single value that is zero. */
static void read_numbers(parser *from, const tgi_message *message, int number,
                         tgi_onnx_attribute *attribute) {
    const bool is_real = number == ATTRIBUTE_REAL || number == ATTRIBUTE_REALS;
    const tgi_wire_type type = is_real ? TGI_WIRE_FIXED32 : TGI_WIRE_VARINT;
    const int64_t count =
        number <= ATTRIBUTE_INTEGER ? 1 : tgi_message_numbers(message, number, type, NULL, 0, 0);
    int64_t *values = allocate(from, count, sizeof *values);
    if (!values)
        return;
    tgi_message_numbers(message, number, type, values, sizeof *values, count);
    for (int64_t i = 0; is_real && i < count; i++) {
        const double real = tgi_f32_from_bits((uint32_t)values[i]);
        memcpy(&values[i], &real, sizeof real);
    }
    attribute->count = (int)count;
    attribute->reals = is_real ? (const double *)values : NULL;
    attribute->integers = is_real ? NULL : values;
}

static item_reader read_graph;

static void *read_single(parser *from, const tgi_message *message, int number, item_reader *read,
                         size_t size) {
    void *item = allocate(from, 1, size);
    if (item)
        read(from, tgi_message_bytes(message, number), item);
    return item;
}

static void read_attribute(parser *from, tgi_span bytes, void *item) {
    tgi_onnx_attribute *attribute = item;
    tgi_message message;
    open_message(from, &message, bytes);
    attribute->name = tgi_message_name(&message, ATTRIBUTE_NAME);
    attribute->reference = tgi_message_name(&message, ATTRIBUTE_REFERENCE);
    const int number = *attribute->reference ? 0 : value_field_of(&message);
    attribute->count = number && number != ATTRIBUTE_STRINGS;
    if (number == ATTRIBUTE_STRING)
        attribute->strings = read_single(from, &message, number, read_text, sizeof(char *));
    else if (number == ATTRIBUTE_STRINGS)
        attribute->strings =
            read_list(from, &message, number, read_text, sizeof(char *), &attribute->count);
    else if (number == ATTRIBUTE_TENSOR || number == ATTRIBUTE_SPARSE)
        attribute->tensor = read_single(from, &message, number,
                                        number == ATTRIBUTE_TENSOR ? read_tensor : read_sparse,
                                        sizeof(tgi_onnx_tensor));
    else if (number == ATTRIBUTE_GRAPH)
        attribute->graph = read_single(from, &message, number, read_graph, sizeof(tgi_onnx_graph));
    else if (number)
        read_numbers(from, &message, number, attribute);
}

static void read_node(parser *from, tgi_span bytes, void *item) {
    tgi_onnx_node *node = item;
    tgi_message message;
    open_message(from, &message, bytes);
    node->inputs =
        read_list(from, &message, NODE_INPUTS, read_name, sizeof(char *), &node->input_count);
    node->outputs =
        read_list(from, &message, NODE_OUTPUTS, read_name, sizeof(char *), &node->output_count);
    node->name = tgi_message_name(&message, NODE_NAME);
    node->op = tgi_message_name(&message, NODE_OP);
    node->attributes = read_list(from, &message, NODE_ATTRIBUTES, read_attribute,
                                 sizeof *node->attributes, &node->attribute_count);
    node->domain = domain_of(&message, NODE_DOMAIN);
    node->overload = tgi_message_name(&message, NODE_OVERLOAD);
}

static void read_graph(parser *from, tgi_span bytes, void *item) {
    tgi_onnx_graph *graph = item;
    if (from->depth++ > TGI_ONNX_MAX_NESTING)
        tg_fail(from->reader.wire.err, TG_ERROR_LIMIT, "its graphs nest more than %d deep",
                TGI_ONNX_MAX_NESTING);
    tgi_message message;
    open_message(from, &message, bytes);
    graph->nodes =
        read_list(from, &message, GRAPH_NODES, read_node, sizeof *graph->nodes, &graph->node_count);
    tgi_onnx_tensor *tensors = allocate(
        from, message.fields[GRAPH_INITIALIZERS].count + message.fields[GRAPH_SPARSE].count,
        sizeof *tensors);
    read_items(from, &message, GRAPH_INITIALIZERS, read_tensor, tensors, sizeof *tensors,
               &graph->initializer_count);
    read_items(from, &message, GRAPH_SPARSE, read_sparse, tensors, sizeof *tensors,
               &graph->initializer_count);
    graph->initializers = tensors;
    graph->inputs = read_list(from, &message, GRAPH_INPUTS, read_port, sizeof *graph->inputs,
                              &graph->input_count);
    graph->outputs = read_list(from, &message, GRAPH_OUTPUTS, read_port, sizeof *graph->outputs,
                               &graph->output_count);
    from->depth--;
}

static int read_opset(parser *from, const tgi_message *message, int number) {
    int64_t version = 0;
    for (tgi_span bytes = {0}; tgi_message_next(message, number, &bytes);) {
        tgi_message opset;
        open_message(from, &opset, bytes);
        if (!*domain_of(&opset, OPSET_DOMAIN))
            version = tgi_max(version, tgi_message_integer(&opset, OPSET_VERSION, 0));
    }
    return (int)tgi_min(version, INT32_MAX);
}

static void read_function(parser *from, tgi_span bytes, void *item) {
    tgi_onnx_function *function = item;
    tgi_onnx_graph *body = &function->body;
    tgi_message message;
    open_message(from, &message, bytes);
    function->name = tgi_message_name(&message, FUNCTION_NAME);
    body->inputs = read_list(from, &message, FUNCTION_INPUTS, read_bare_port, sizeof *body->inputs,
                             &body->input_count);
    body->outputs = read_list(from, &message, FUNCTION_OUTPUTS, read_bare_port,
                              sizeof *body->outputs, &body->output_count);
    body->nodes = read_list(from, &message, FUNCTION_NODES, read_node, sizeof *body->nodes,
                            &body->node_count);
    function->opset = read_opset(from, &message, FUNCTION_OPSETS);
    function->domain = domain_of(&message, FUNCTION_DOMAIN);
    function->defaults = read_list(from, &message, FUNCTION_DEFAULTS, read_attribute,
                                   sizeof *function->defaults, &function->default_count);
    function->overload = tgi_message_name(&message, FUNCTION_OVERLOAD);
}

static const char *describe_other_file(tgi_wire *wire) {
    char start[10] = {0};
    if (!wire->size)
        return "empty";
    const char *impostor = tgi_onnx_describe_impostor(wire->source, wire->size, wire->err);
    if (impostor || wire->err->code || wire->size < sizeof start ||
        !wire->source->type->read(wire->source, 0, start, sizeof start, wire->err))
        return impostor;
    /* The upper half of the header's length, and the start of its JSON. */
    return memcmp(start + 4, "\0\0\0\0{", 5) ? NULL : "a safetensors file";
}

static void open_model(parser *from, tgi_message *message) {
    tgi_wire *wire = &from->reader.wire;
    const char *other = describe_other_file(wire);
    open_message(from, message, (tgi_span){0, other ? 0 : wire->size});
    if (wire->err->code && wire->err->code != TG_ERROR_FORMAT)
        return;
    /* Writers put the version first. Without it, no fault says much about the file. */
    if (message->fields[MODEL_IR_VERSION].types != 1U << TGI_WIRE_VARINT &&
        (wire->err->code || !tgi_message_has(message, MODEL_GRAPH))) {
        wire->err->code = TG_OK;
        tg_fail(wire->err, TG_ERROR_FORMAT, "it is %s%snot an ONNX model", other ? other : "",
                other ? ", " : "");
    }
    if (!tgi_message_has(message, MODEL_GRAPH) || !tgi_message_has(message, MODEL_OPSETS))
        tg_fail(wire->err, TG_ERROR_FORMAT, "it has no %s, so it is cut short or not an ONNX model",
                tgi_message_has(message, MODEL_GRAPH) ? "opset" : "graph");
}

/* Releases `source`. */
static const tgi_onnx_model *read_model(tg_arena *arena, tgi_source *source, uint64_t size,
                                        const char *path, bool map, tg_error *err) {
    if (!source)
        return NULL;
    parser from = {.reader = {{source, size, tgi_arena_pool(arena), err}, arena, path, map}};
    tgi_message message;
    open_model(&from, &message);
    tgi_onnx_model *model = allocate(&from, 1, sizeof *model);
    if (model) {
        read_graph(&from, tgi_message_bytes(&message, MODEL_GRAPH), &model->graph);
        model->opset = read_opset(&from, &message, MODEL_OPSETS);
        model->size = (int64_t)size;
        from.depth = 1;
        model->functions = read_list(&from, &message, MODEL_FUNCTIONS, read_function,
                                     sizeof *model->functions, &model->function_count);
    }
    tgi_onnx_release_files(&from.reader);
    tgi_source_release(source);
    if (!err->code)
        return model;
    tgi_error_prefix(err, "%s", path ? path : "the model in memory");
    return NULL;
}

const tgi_onnx_model *tgi_onnx_read(tg_arena *arena, const char *path, bool map, tg_error *err) {
    uint64_t size = 0;
    tgi_source *source =
        err->code ? NULL : tgi_source_of_file(tgi_arena_heap(arena), path, map, &size, err);
    return read_model(arena, source, size, path, map, err);
}

const tgi_onnx_model *tgi_onnx_read_memory(tg_arena *arena, const void *bytes, size_t size,
                                           bool map, tg_error *err) {
    tgi_source *source = err->code ? NULL : tgi_source_of_memory(tgi_arena_heap(arena), bytes, err);
    return read_model(arena, source, size, NULL, map, err);
}
