/* The nodes that run graphs. Each graph's inputs end with the outer Vars that it captured. */
#ifndef TGI_TRANSFORM_CONTROL_H
#define TGI_TRANSFORM_CONTROL_H

#include <tgraph/op.h>

/* The predicate, then the inputs of both branches. Attributes: the two graphs. */
extern const tg_op tgi_op_cond;

/*
 * The first carries, the sequences, then the step's captures. Gives the last carries, the step's
 * other results stacked, and then each carry as every step got it, which a gradient needs.
 */
extern const tg_op tgi_op_scan;
enum { TGI_SCAN_STEP, TGI_SCAN_CARRIES, TGI_SCAN_SEQUENCES };

/* The first values, the condition's captures, then the step's. Attributes: those two graphs. */
extern const tg_op tgi_op_while;

/* The graph's inputs. Attributes: the graph, which is also its decomposition. */
extern const tg_op tgi_op_checkpoint;

#endif
