/* Functions that a node holds as graphs: branches, loop steps and the like. */
#ifndef TGI_GRAPH_BODY_H
#define TGI_GRAPH_BODY_H

#include "graph/trace.h"

/* The graph's inputs are the function's arguments, and then the outer Vars that it read. */
typedef struct tgi_body {
    const tg_graph *graph; /* lives as long as the trace; NULL if that has failed */
    const tg_var *captures;
    int capture_count;
} tgi_body;

typedef struct tgi_signature {
    const tg_fact *arguments;
    int argument_count;
    int result_count;
} tgi_signature;

/* Traces `function` in line, and cuts its nodes out. Errors are in the name of `op`. */
tgi_body tgi_trace_body(tg_trace *trace, const char *op, tg_function *function, void *context,
                        tgi_signature signature);

/* `inputs` followed by the captures of each body, in memory of the trace's. */
tg_var *tgi_with_captures(tg_trace *trace, const tg_var *inputs, int *count, const tgi_body *bodies,
                          int body_count);

/* Adds a node whose attributes are one or two `bodies`, on `inputs` and their captures. */
void tgi_apply_bodies(tg_trace *trace, const tg_op *op, const tgi_body *bodies,
                      const tg_var *inputs, int input_count, tg_var *outputs, int output_count);

/* The facts of `vars`, in memory of the trace's. NULL, and the trace fails, if one has none. */
tg_fact *tgi_facts_of(tg_trace *trace, const char *op, const tg_var *vars, int count);

/* Whether `body` can be given `facts` for its inputs from `first` on, and assigns no state. */
bool tgi_body_takes(tg_trace *trace, const tg_graph *body, int first, const tg_fact *const *facts,
                    int count);

static inline const tg_fact *tgi_result_fact(const tg_graph *body, int index) {
    return tg_graph_fact(body, body->program->outputs[index].outlet);
}

#endif
