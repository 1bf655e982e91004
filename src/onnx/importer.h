/* The state of one import. */
#ifndef TGI_ONNX_IMPORTER_H
#define TGI_ONNX_IMPORTER_H

#include "graph/trace.h"
#include "onnx/operator.h"

#include <tgraph/onnx.h>

/* Of the model once its functions are written out, and of the trace that it becomes. */
enum { TGI_ONNX_MAX_NODES = 1 << 20, TGI_ONNX_MAX_TRACED_NODES = 1 << 22 };

/* Where a node of the trace came from. */
typedef struct tgi_onnx_origin {
    const tgi_onnx_call *producer;
    const tgi_onnx_tensor *stored;
    const char *name;  /* of a weight */
    const char *field; /* set once that is known to belong to a layer */
    int uses;
    tg_var replacement;                 /* for later readers */
    const struct tgi_onnx_bound *bound; /* the last affine weight that was made of these codes */
} tgi_onnx_origin;

typedef struct tgi_onnx_importer {
    const tgi_onnx_model *model;
    const tg_onnx_options *options;
    tgi_table operators, functions;

    /* What earlier attempts found that they needed of the samples. */
    bool *is_fixed; /* by sample */
    bool has_fixed_sizes;
    bool has_fixed_ones; /* the axes of size 1 */
    bool tries_again;

    tg_trace *trace;
    TGI_ARRAY(tgi_onnx_origin) origins; /* by node; it may be shorter than the trace */
    tg_var embedding;                   /* the largest stored matrix whose rows Gather has picked */
    int64_t lowered;
    double work; /* of the operands that were computed, in elements read */
} tgi_onnx_importer;

/* One graph, or one call of a function, being lowered. */
typedef struct tgi_onnx_scope {
    tgi_onnx_importer *importer;
    const tgi_onnx_graph *graph;
    struct tgi_onnx_scope *outer; /* whose values a subgraph sees */
    const tgi_onnx_function *function;
    const tgi_onnx_call *caller; /* of that function */
    const char *name;            /* for nodes that have none */
    int opset, depth;
    TGI_ARRAY(struct tgi_onnx_value) values;
    tgi_table names;
    unsigned char *progress; /* by node */
} tgi_onnx_scope;

/* operators.c */

/* Fills the importer's tables, and refuses the model for all that it uses and they lack. */
bool tgi_onnx_survey(tgi_onnx_importer *importer, tg_error *err);
/* For a node, at most one of these is not NULL. */
const tgi_onnx_operator *tgi_onnx_find_operator(const tgi_onnx_importer *importer,
                                                const tgi_onnx_node *node);
const tgi_onnx_function *tgi_onnx_find_function(const tgi_onnx_importer *importer,
                                                const tgi_onnx_node *node);

/* scope.c */

/* `inputs` and `outputs` are the graph's. An input that is none may have an initializer. */
void tgi_onnx_lower_graph(tgi_onnx_scope start, const tg_var *inputs, tg_var *outputs);
/* The same for a graph in an attribute of `call`. */
void tgi_onnx_lower_subgraph(const tgi_onnx_call *call, const tgi_onnx_graph *graph,
                             const tg_var *inputs, tg_var *outputs);

/* weights.c */

/* Valid until the next call. NULL after an error, or if `var` is no outlet. */
tgi_onnx_origin *tgi_onnx_origin_of(tgi_onnx_importer *importer, tg_var var);
tg_var tgi_onnx_add_stored(tgi_onnx_importer *importer, const char *name,
                           const tgi_onnx_tensor *stored, bool is_constant);
/* Whether the operand is a stored float matrix, which then becomes the weight of an embedding. */
bool tgi_onnx_take_as_embedding(const tgi_onnx_call *call, tg_var operand);
/* Gives a path to each weight that the finished graph will hold. */
void tgi_onnx_name_weights(tgi_onnx_importer *importer);

/* transposed.c */

/* The transpose of a constant matrix, made when it is read. The caller releases it. */
tg_tensor *tgi_onnx_transpose(const tg_tensor *matrix, tg_error *err);
/* Whether `other` has the bits of that transpose. Most that do not are told by one element. */
bool tgi_onnx_is_transpose(const tg_tensor *matrix, const tg_tensor *other, tg_error *err);

/* operands.c */

/* The index of the sample of `input`, or -1. */
int tgi_onnx_find_sample(const tg_onnx_options *options, const char *input);
/* Refuses the node for `cause`, unless the sizes of the samples may settle that. */
void tgi_onnx_need_sizes(const tgi_onnx_call *call, const char *cause);
/* Starts the import again if the samples fix an operand that comes from short lists of integers. */
void tgi_onnx_prefer_samples(const tgi_onnx_call *call, tg_var operand);
/* One integer or bool as a dimension, if tracing can tell it. */
bool tgi_onnx_tell(tg_var operand, tg_dim *dim);

#endif
