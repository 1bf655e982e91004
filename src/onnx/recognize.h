/* Exporters spell out attention, norms and activations. This finds them again. */
#ifndef TGI_ONNX_RECOGNIZE_H
#define TGI_ONNX_RECOGNIZE_H

#include <tgraph/graph.h>

/* A new graph with the fused ops, in its subgraphs too. Free both. NULL passes through. */
tg_graph *tgi_onnx_recognize(const tg_graph *graph, tg_error *err);

#endif
