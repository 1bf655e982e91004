/* The tensors of an ONNX file. */
#ifndef TGI_ONNX_TENSORS_H
#define TGI_ONNX_TENSORS_H

#include "base/table.h"
#include "onnx/model.h"
#include "onnx/wire.h"

typedef struct tgi_onnx_data_file {
    const char *location;
    tgi_source *source;
    uint64_t size;
} tgi_onnx_data_file;

typedef struct tgi_onnx_reader {
    tgi_wire wire;
    tg_arena *arena;
    const char *path; /* NULL for a model in memory */
    bool map;
    int64_t densified; /* the bytes that sparse tensors have become */
    TGI_ARRAY(tgi_onnx_data_file) files;
    tgi_table file_table;
} tgi_onnx_reader;

/* From a TensorProto and from a SparseTensorProto. */
tgi_onnx_tensor tgi_onnx_read_tensor(tgi_onnx_reader *reader, tgi_span bytes);
tgi_onnx_tensor tgi_onnx_read_sparse(tgi_onnx_reader *reader, tgi_span bytes);
/* Leaves the files of external data to the tensors that use them. */
void tgi_onnx_release_files(tgi_onnx_reader *reader);

/* What the file plainly is in place of a model or its data, such as "an HTML page"; else NULL. */
const char *tgi_onnx_describe_impostor(tgi_source *source, uint64_t size, tg_error *err);

#endif
