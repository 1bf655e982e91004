/* What a run is given: inputs from files, generated ones, and state. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "model.h"

typedef struct feed {
    const tg_graph *graph;
    tg_view *inputs; /* by the graph's ports; without a dtype where the default serves */
    tg_view *states; /* by node, with no data; without a dtype where that is no state */
} feed;

bool is_state(const tg_node *node);

/* Refuses an --input or a --size that names nothing in the graph. */
void check_names(request *job, const model *opened);

/* An input that has no file and no default is generated, or else an error. */
feed make_feed(request *job, const model *opened, bool generates);

/* Values that the graph can take for its input at `node`. The same for the same graph. */
tg_view generate_input(request *job, const feed *given, int node, tg_view info);

#endif
