#include "tensor/mirror.h"

static bool is_exposed(const tg_tensor *tensor) {
    return tensor->pins || !tensor->owns_data;
}

static bool pull_newest(tg_tensor *tensor, tg_error *err) {
    tgi_mirror *newest = tensor->newer_than_host;
    if (newest && !newest->pull(newest, tensor->data, tg_tensor_bytes(tensor), err))
        return false;
    tensor->newer_than_host = NULL;
    return true;
}

bool tgi_mirror_refresh(const tg_tensor *tensor, tgi_mirror *mirror, tg_error *err) {
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    if (!atomic_exchange(&shared->is_mirrored, true))
        shared->version = 1;
    const bool is_fresh = (mirror->version == shared->version && !is_exposed(shared)) ||
                          (pull_newest(shared, err) &&
                           mirror->push(mirror, shared->data, tg_tensor_bytes(shared), err));
    mirror->version = is_fresh ? shared->version : 0;
    tgi_unlock(&shared->lock);
    return is_fresh;
}

bool tgi_mirror_changed(const tg_tensor *tensor, tgi_mirror *mirror, tg_error *err) {
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    mirror->version = ++shared->version;
    shared->newer_than_host = mirror;
    const bool done = !is_exposed(shared) || pull_newest(shared, err);
    tgi_unlock(&shared->lock);
    return done;
}

bool tgi_host_refresh(const tg_tensor *tensor, tg_error *err) {
    tg_tensor *shared = (tg_tensor *)tensor;
    if (!atomic_load(&shared->is_mirrored))
        return true;
    tgi_lock(&shared->lock);
    const bool done = pull_newest(shared, err);
    tgi_unlock(&shared->lock);
    return done;
}

void tgi_host_changed(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor;
    if (!atomic_load(&shared->is_mirrored))
        return;
    tgi_lock(&shared->lock);
    shared->version++;
    shared->newer_than_host = NULL;
    tgi_unlock(&shared->lock);
}
