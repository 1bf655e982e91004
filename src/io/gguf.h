/* GGUF files: listing their tensors and metadata. */
#ifndef TGI_IO_GGUF_H
#define TGI_IO_GGUF_H

#include "io/catalog.h"

/* Where a file stands among the parts of a model. */
typedef struct tgi_gguf_split {
    int64_t index, count;
    int64_t own_tensors, all_tensors; /* the latter is -1 if it is not stated */
} tgi_gguf_split;

bool tgi_is_gguf(tgi_source *source, uint64_t size, tg_error *err);

/* As `tgi_safetensors_add`. Metadata is added only to an empty catalog: that of the first part. */
bool tgi_gguf_add(tgi_catalog *catalog, tgi_source *source, uint64_t size, const char *file,
                  bool copy, tgi_gguf_split *split, tg_error *err);

#endif
