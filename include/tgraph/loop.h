/* Loops that run inside a plan. Their functions cannot assign state or declare outputs. */
#ifndef TGRAPH_LOOP_H
#define TGRAPH_LOOP_H

#include "trace.h"

TG_BEGIN_DECLS

typedef struct tg_scan_options {
    int carries;  /**< how many of the inputs, and of the outputs, pass from step to step */
    bool reverse; /**< from the last element to the first; outputs keep the inputs' order */
    void *reserved[4];
} tg_scan_options;

/**
 * Runs `step` along the first axis of sequences, whose length may be symbolic. `inputs` are the
 * first carries and then one or more sequences; `step` gets the carries and an element of each.
 * It gives the next carries and then any other results; `outputs` get the last carries, and those
 * results stacked.
 */
TG_API void tg_scan(tg_function *step, void *context, const tg_var *inputs, int input_count,
                    tg_var *outputs, int output_count, const tg_scan_options *options);

/**
 * Replaces `values` by what `step` makes of them, for as long as `condition` gives one true bool.
 * It has no gradient.
 */
TG_API void tg_while(tg_function *condition, tg_function *step, void *context, tg_var *values,
                     int count);

TG_END_DECLS
#endif
