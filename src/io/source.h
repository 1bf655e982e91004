/* Where the bytes of loaded tensors come from. Each function gives a source with one reference. */
#ifndef TGI_IO_SOURCE_H
#define TGI_IO_SOURCE_H

#include "tensor/tensor.h"

/* Keeps the file open, so it can be renamed, replaced or removed meanwhile. */
tgi_source *tgi_source_of_file(tgi_heap *heap, const char *path, bool map, uint64_t *size,
                               tg_error *err);
/* Borrows `bytes`. */
tgi_source *tgi_source_of_memory(tgi_heap *heap, const void *bytes, tg_error *err);
/* The bytes of `inner`, with 1 for each that is not 0. */
tgi_source *tgi_source_of_bools(tgi_heap *heap, tgi_source *inner, tg_error *err);
/* Every read fails, saying that the tensor `name` has the unsupported `dtype`. */
tgi_source *tgi_source_of_unsupported(tgi_heap *heap, const char *name, const char *dtype,
                                      tg_error *err);

/* A constant tensor that holds a copy of the bytes at `offset`, for the caller to release. */
tg_tensor *tgi_tensor_copy_from_source(tgi_heap *heap, const tg_view *info, tgi_source *source,
                                       uint64_t offset, tg_error *err);

#endif
