/*
 * Sharing host memory with NumPy, PyTorch and others through DLPack, without a copy. A build that
 * did not find <dlpack/dlpack.h> gives TG_ERROR_UNSUPPORTED.
 */
#ifndef TGRAPH_DLPACK_H
#define TGRAPH_DLPACK_H

#include "tensor.h"

TG_BEGIN_DECLS

struct DLManagedTensor;

/** Describes `managed`, with any strides, for an input or an output. It stays the caller's. */
TG_API tg_view tg_view_from_dlpack(const struct DLManagedTensor *managed, tg_error *err);

/**
 * A mutable tensor over the row-major memory of `managed`. On success it takes that over, and the
 * thread that frees the last arena, graph, plan or runner to use it calls its deleter.
 */
TG_API tg_tensor *tg_tensor_from_dlpack(tg_arena *arena, struct DLManagedTensor *managed,
                                        tg_error *err);

/* Any thread may call the deleter of what these two give, even after the arena is freed. */

/** Keeps `tensor` alive until its deleter is called. Write only as `tg_tensor_view` allows. */
TG_API struct DLManagedTensor *tg_tensor_to_dlpack(const tg_tensor *tensor, tg_error *err);

/** Describes memory that it does not keep alive, such as an output until the next run. */
TG_API struct DLManagedTensor *tg_view_to_dlpack(tg_arena *arena, tg_view view, tg_error *err);

TG_END_DECLS
#endif
