/* Feeding a streamed graph, and comparing it with the whole one. */
#ifndef TESTS_PIPELINE_STREAMING_H
#define TESTS_PIPELINE_STREAMING_H

#include "graph/workbench.h"

/* Both forms of a graph whose inputs all have the symbol "time" as one axis, and maybe "batch". */
typedef struct stream_pair {
    const tg_graph *graph, *streamed;
    tg_runner *whole, *chunked;
    int64_t chunk;
} stream_pair;

stream_pair pair_with(const tg_graph *graph, const tg_graph *streamed, int64_t chunk);
stream_pair pair_of(const tg_graph *graph, int64_t chunk);

/* The least chunk that `graph` can stream in, as the error for a chunk of 1 tells it. */
int64_t least_chunk(const tg_graph *graph);

/*
 * Streams random inputs from fresh state, and asserts that the pieces add up to the whole results.
 * False if the whole graph refuses this length, which the stream must then do too.
 */
bool streams_as_whole(stream_pair pair, int64_t batch, int64_t length);

#endif
