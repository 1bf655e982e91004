/* DLPack's functions in a build without its header, so that every build has the same symbols. */
#include "base/error.h"

#include <tgraph/dlpack.h>

static void *refuse(tg_error *err) {
    tg_fail(err, TG_ERROR_UNSUPPORTED, "this build of libtgraph has no DLPack");
    return NULL;
}

tg_view tg_view_from_dlpack(const struct DLManagedTensor *managed, tg_error *err) {
    (void)managed;
    return (tg_view){refuse(err)};
}

tg_tensor *tg_tensor_from_dlpack(tg_arena *arena, struct DLManagedTensor *managed, tg_error *err) {
    (void)arena, (void)managed;
    return refuse(err);
}

struct DLManagedTensor *tg_tensor_to_dlpack(const tg_tensor *tensor, tg_error *err) {
    (void)tensor;
    return refuse(err);
}

struct DLManagedTensor *tg_view_to_dlpack(tg_arena *arena, tg_view view, tg_error *err) {
    (void)arena, (void)view;
    return refuse(err);
}
