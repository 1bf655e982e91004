/* The importer's functions in a build without it, so that every build has the same symbols. */
#include "base/error.h"

#include <tgraph/onnx.h>

static tg_graph *refuse(tg_error *err) {
    tg_fail(err, TG_ERROR_UNSUPPORTED, "this build of libtgraph has no ONNX importer");
    return NULL;
}

tg_graph *tg_onnx_import(const char *path, const tg_onnx_options *options, tg_error *err) {
    (void)path, (void)options;
    return refuse(err);
}

tg_graph *tg_onnx_import_memory(const void *bytes, size_t size, const tg_onnx_options *options,
                                tg_error *err) {
    (void)bytes, (void)size, (void)options;
    return refuse(err);
}

const char *tg_onnx_operator_at(int index) {
    (void)index;
    return NULL;
}
