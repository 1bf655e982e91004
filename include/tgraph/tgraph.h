/* All of libtgraph. The tokenizer, text.h, and MPI, distributed.h, are libraries of their own. */
#ifndef TGRAPH_TGRAPH_H
#define TGRAPH_TGRAPH_H

#include "arena.h"
#include "base.h"
#include "convolution.h"
#include "device.h"
#include "dim.h"
#include "graph.h"
#include "init.h"
#include "io.h"
#include "loop.h"
#include "lora.h"
#include "loss.h"
#include "nn.h"
#include "onnx.h"
#include "op.h"
#include "ops.h"
#include "optimizer.h"
#include "plan_cache.h"
#include "quantize.h"
#include "run.h"
#include "struct.h"
#include "tensor.h"
#include "trace.h"
#include "transform.h"
#include "tree.h"
#include "tree_ops.h"
#include "var.h"
#include "visit.h"

#endif
