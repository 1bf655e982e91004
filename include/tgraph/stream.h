/*
 * Streaming: a graph written for a whole sequence, run on one chunk of it at a time.
 *
 *     tg_graph *streamed = tg_stream(graph, "time", 160, NULL, &err);
 *     tg_tree *state = tg_graph_make_state(arena, streamed, "stream", NULL, &err);
 *     ...
 *     tg_set_state(run, "stream", state, &err);
 *     do {
 *         const int64_t count = read_up_to(samples, 160);
 *         tg_set_input(run, "x", TG_VIEW(samples, TG_F32, count), &err);
 *         tg_run(run, &err);
 *         use(tg_stream_output(run, "y", &err));
 *     } while (tg_stream_continues(run, &err));
 */
#ifndef TGRAPH_STREAM_H
#define TGRAPH_STREAM_H

#include "run.h"

TG_BEGIN_DECLS

typedef struct tg_stream_options {
    const char *state; /**< the name of the state tree; default "stream" */
    void *reserved[4];
} tg_stream_options;

/**
 * Makes a graph that takes `chunk` of the size `symbol` in each run, and keeps what it needs of the
 * past as state. Zeroed state is the start of a stream. The first shorter chunk, which may be
 * empty, is its end, and empty ones then bring out the results that are still due. Any other chunk
 * after the end fails the run, as does an end at a length that `graph` would refuse.
 *
 * Inputs and outputs keep their names and numbers; docs/streaming.md lists the outputs that follow.
 * A node that needs the whole sequence is TG_ERROR_UNSUPPORTED, and a chunk that the strides do not
 * divide is TG_ERROR_SHAPE.
 */
TG_API tg_graph *tg_stream(const tg_graph *graph, const char *symbol, int64_t chunk,
                           const tg_stream_options *options, tg_error *err);

/** Counting from 0, element j in run k is element `k * chunk + j - delay` of the whole output. */
typedef struct tg_stream_layout {
    int axis;
    int64_t chunk; /**< 0 if the output is no sequence, such as a last hidden state */
    int64_t delay;
    void *reserved[4];
} tg_stream_layout;

/* These two take a graph from `tg_stream`, which may have been saved and loaded since. */

TG_API tg_stream_layout tg_stream_describe(const tg_graph *streamed, const char *output,
                                           tg_error *err);
/** The size of the whole output along its axis, if the symbol's adds up to `length`. */
TG_API int64_t tg_stream_length(const tg_graph *streamed, const char *output, int64_t length,
                                tg_error *err);

/**
 * As `tg_get_output`, but without what lies before the start or past the end, so the pieces add up
 * to the whole result. A piece may be empty, and one that was cut need not be row-major. An output
 * that is no sequence comes whole, and has its final value in the stream's last run.
 */
TG_API tg_view tg_stream_output(const tg_runner *runner, const char *name, tg_error *err);

/** Whether the stream needs another run after the last one. False on an error too. */
TG_API bool tg_stream_continues(const tg_runner *runner, tg_error *err);

TG_END_DECLS
#endif
