/* The tiny MLP that libtgraph and its peers run: ReLU between layers, each of which has a bias. */
#ifndef BENCH_MLP_H
#define BENCH_MLP_H

enum { MLP_LAYERS = 3, MLP_INPUTS = 32, MLP_HIDDEN = 64, MLP_OUTPUTS = 8 };

/* Calls between two looks at the clock. */
enum { MLP_CALLS = 1000 };

static const int MLP_WIDTHS[MLP_LAYERS + 1] = {MLP_INPUTS, MLP_HIDDEN, MLP_HIDDEN, MLP_OUTPUTS};

#endif
