/* The list of operators, and a model's survey against it. */
#include "onnx/importer.h"

#include <inttypes.h>

#define FAMILIES(X)                                                                                \
    X(tgi_onnx_activations)                                                                        \
    X(tgi_onnx_attention)                                                                          \
    X(tgi_onnx_blocks)                                                                             \
    X(tgi_onnx_constants)                                                                          \
    X(tgi_onnx_control)                                                                            \
    X(tgi_onnx_convolutions)                                                                       \
    X(tgi_onnx_elementwise)                                                                        \
    X(tgi_onnx_gather_scatter)                                                                     \
    X(tgi_onnx_linear_attention)                                                                   \
    X(tgi_onnx_losses)                                                                             \
    X(tgi_onnx_masks)                                                                              \
    X(tgi_onnx_ngrams)                                                                             \
    X(tgi_onnx_normalization)                                                                      \
    X(tgi_onnx_padding)                                                                            \
    X(tgi_onnx_picking)                                                                            \
    X(tgi_onnx_pooling)                                                                            \
    X(tgi_onnx_products)                                                                           \
    X(tgi_onnx_quantization)                                                                       \
    X(tgi_onnx_quantized_layers)                                                                   \
    X(tgi_onnx_random)                                                                             \
    X(tgi_onnx_recurrent)                                                                          \
    X(tgi_onnx_reductions)                                                                         \
    X(tgi_onnx_resizing)                                                                           \
    X(tgi_onnx_sampling)                                                                           \
    X(tgi_onnx_selection)                                                                          \
    X(tgi_onnx_shapes)                                                                             \
    X(tgi_onnx_signal)                                                                             \
    X(tgi_onnx_suppression)

#define DECLARE(family) extern const tgi_onnx_operator family[];
#define LIST(family) family,
FAMILIES(DECLARE)
static const tgi_onnx_operator *const families[] = {FAMILIES(LIST)};

/* What a later opset changes cannot be known. */
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29 };
enum { MAX_ROWS = 1 << 10, MAX_LISTED = 64 };

const char *tg_onnx_operator_at(int index) {
    for (size_t i = 0; i < TGI_COUNT(families); i++)
        for (const tgi_onnx_operator *row = families[i]; row->name; row++)
            if (index >= 0 && !index--)
                return row->name;
    return NULL;
}

static uint64_t hash_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return tgi_hash_string(0, dot ? dot + 1 : name);
}

static bool is_called(const char *name, const tgi_onnx_node *node) {
    const size_t length = strlen(node->domain);
    return !strncmp(name, node->domain, length) && (!length || name[length] == '.') &&
           !strcmp(name + length + (length > 0), node->op) && !strchr(node->op, '.');
}

const tgi_onnx_operator *tgi_onnx_find_operator(const tgi_onnx_importer *importer,
                                                const tgi_onnx_node *node) {
    const uint64_t hash = hash_of(node->op);
    for (size_t probe = 0, i = 0; tgi_table_next(&importer->operators, hash, &probe, &i);)
        if (is_called(families[i / MAX_ROWS][i % MAX_ROWS].name, node))
            return tgi_onnx_find_function(importer, node) ? NULL
                                                          : &families[i / MAX_ROWS][i % MAX_ROWS];
    return NULL;
}

static uint64_t hash_of_function(const char *domain, const char *name, const char *overload) {
    return tgi_hash_string(tgi_hash_string(tgi_hash_string(0, domain), name), overload);
}

const tgi_onnx_function *tgi_onnx_find_function(const tgi_onnx_importer *importer,
                                                const tgi_onnx_node *node) {
    const uint64_t hash = hash_of_function(node->domain, node->op, node->overload);
    for (size_t probe = 0, i = 0; tgi_table_next(&importer->functions, hash, &probe, &i);) {
        const tgi_onnx_function *function = &importer->model->functions[i];
        if (!strcmp(function->name, node->op) && !strcmp(function->domain, node->domain) &&
            !strcmp(function->overload, node->overload))
            return function;
    }
    return NULL;
}

typedef struct survey {
    const tgi_onnx_importer *importer;
    int64_t *sizes; /* by function: its nodes plus one, or -1 while it is being surveyed */
    const tgi_onnx_node *missing[MAX_LISTED];
    int missing_count;
    tg_error *err;
} survey;

static void note_missing(survey *self, const tgi_onnx_node *node) {
    for (int i = 0; i < self->missing_count; i++)
        if (!strcmp(self->missing[i]->op, node->op) &&
            !strcmp(self->missing[i]->domain, node->domain))
            return;
    if (self->missing_count < MAX_LISTED)
        self->missing[self->missing_count++] = node;
}

static void check_opset(int opset, tg_error *err) {
    if (opset && (opset < OLDEST_OPSET || opset > NEWEST_OPSET))
        tg_fail(err, TG_ERROR_UNSUPPORTED, "opset %d is not supported, only %d to %d", opset,
                OLDEST_OPSET, NEWEST_OPSET);
}

static int64_t count_nodes(survey *self, const tgi_onnx_graph *graph, int depth);

static int64_t count_function(survey *self, const tgi_onnx_function *function, int depth) {
    int64_t *size = &self->sizes[function - self->importer->model->functions];
    if (*size < 0)
        tg_fail(self->err, TG_ERROR_FORMAT, "the function %s calls itself, in a cycle",
                function->name);
    if (!*size) {
        check_opset(function->opset, self->err);
        *size = -1;
        *size = 1 + count_nodes(self, &function->body, depth);
    }
    return *size;
}

/* With functions written out, which a small file can make very many. */
static int64_t count_nodes(survey *self, const tgi_onnx_graph *graph, int depth) {
    if (depth > TGI_ONNX_MAX_NESTING)
        tg_fail(self->err, TG_ERROR_LIMIT, "functions and subgraphs nest more than %d deep",
                TGI_ONNX_MAX_NESTING);
    int64_t count = graph->node_count;
    for (int i = 0; !self->err->code && i < graph->node_count; i++) {
        const tgi_onnx_node *node = &graph->nodes[i];
        const tgi_onnx_function *function = tgi_onnx_find_function(self->importer, node);
        if (function)
            count += count_function(self, function, depth + 1);
        else if (!tgi_onnx_find_operator(self->importer, node))
            note_missing(self, node);
        for (int j = 0; j < node->attribute_count; j++)
            if (node->attributes[j].graph)
                count += count_nodes(self, node->attributes[j].graph, depth + 1);
        if (count > TGI_ONNX_MAX_NODES)
            tg_fail(self->err, TG_ERROR_LIMIT, "the model has more than %d nodes",
                    TGI_ONNX_MAX_NODES);
    }
    return count;
}

static void list_missing(const survey *self) {
    char list[sizeof self->err->message];
    tgi_writer writer = tgi_writer_on(list, sizeof list);
    for (int i = 0; i < self->missing_count; i++)
        tgi_write(&writer, "%s%s%s%s", i ? ", " : "", self->missing[i]->domain,
                  *self->missing[i]->domain ? "." : "", self->missing[i]->op);
    if (self->missing_count)
        tg_fail(self->err, TG_ERROR_UNSUPPORTED, "unsupported operators: %s", list);
}

bool tgi_onnx_survey(tgi_onnx_importer *importer, tg_error *err) {
    const tg_allocator *allocator = &importer->options->allocator;
    const tgi_onnx_model *model = importer->model;
    for (size_t i = 0; i < TGI_COUNT(families); i++)
        for (size_t j = 0; families[i][j].name; j++)
            tgi_table_add(&importer->operators, allocator, hash_of(families[i][j].name),
                          i * MAX_ROWS + j, err);
    for (int i = 0; !err->code && i < model->function_count; i++) {
        const tgi_onnx_function *own = &model->functions[i];
        const tgi_onnx_node call = {
            .op = own->name, .overload = own->overload, .domain = own->domain};
        if (tgi_onnx_find_function(importer, &call))
            tg_fail(err, TG_ERROR_FORMAT, "the function %s is defined twice", own->name);
        tgi_table_add(&importer->functions, allocator,
                      hash_of_function(own->domain, own->name, own->overload), (size_t)i, err);
    }
    survey self = {importer,
                   tgi_alloc(allocator, (size_t)model->function_count, sizeof(int64_t), err),
                   .err = err};
    if (self.sizes) {
        count_nodes(&self, &model->graph, 0);
        list_missing(&self);
        check_opset(model->opset, err);
    }
    tgi_free(allocator, self.sizes);
    return !err->code;
}
