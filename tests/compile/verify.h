#ifndef TESTS_COMPILE_VERIFY_H
#define TESTS_COMPILE_VERIFY_H

#include "support/support.h"

/* Checks the order of the nodes, their facts and their successors, in subgraphs too. */
void verify_graph(const tg_graph *graph);

#endif
