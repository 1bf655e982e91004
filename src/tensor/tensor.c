/* The public face of tensors. */
#include "tensor/mirror.h"

enum { READ_CHUNK_BYTES = 16 << 10 };

static void fill(tg_tensor *tensor, const tg_view *values) {
    tg_view own = tensor->info;
    own.data = tensor->data;
    if (!values->data)
        memset(own.data, 0, tgi_view_bytes(&own));
    else
        tgi_view_copy(&own, values);
    tgi_host_changed(tensor);
}

static tg_tensor *copy_of(tg_arena *arena, const tg_view *values, bool is_mutable, tg_error *err) {
    tg_tensor *tensor = tgi_tensor_new(tgi_arena_heap(arena), values, is_mutable, err);
    if (tensor)
        fill(tensor, values);
    return tgi_arena_adopt(arena, tensor, err);
}

tg_tensor *tg_tensor_constant(tg_arena *arena, tg_view values, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && tgi_view_check_data(&values, err)
               ? copy_of(arena, &values, false, err)
               : NULL;
}

tg_tensor *tg_tensor_mutable(tg_arena *arena, tg_view values, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && tgi_view_check(&values, err)
               ? copy_of(arena, &values, true, err)
               : NULL;
}

tg_tensor *tg_tensor_borrow(tg_arena *arena, tg_view memory, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !tgi_view_check_data(&memory, err))
        return NULL;
    if (!tgi_view_is_dense(&memory)) {
        tg_fail(err, TG_ERROR_ARGUMENT, "tg_tensor_borrow: %s is not row-major",
                tgi_view_name(&memory).text);
        return NULL;
    }
    if (!memory.data)
        return copy_of(arena, &memory, true, err);
    tg_tensor *tensor = tgi_tensor_from_source(tgi_arena_heap(arena), &memory, NULL, 0, err);
    if (tensor) {
        tensor->is_mutable = true;
        tensor->data = memory.data;
    }
    return tgi_arena_adopt(arena, tensor, err);
}

tg_view tg_tensor_info(const tg_tensor *tensor) {
    return tensor ? tensor->info : (tg_view){0};
}

size_t tg_tensor_bytes(const tg_tensor *tensor) {
    return tensor ? tgi_view_bytes(&tensor->info) : 0;
}

bool tg_tensor_is_mutable(const tg_tensor *tensor) {
    return tensor && tensor->is_mutable;
}

tg_view tg_tensor_view(const tg_tensor *tensor, tg_error *err) {
    TGI_ENTER(err, (tg_view){0});
    if (!TGI_REQUIRE(tensor, err))
        return (tg_view){0};
    tg_view view = tensor->info;
    view.data = tgi_tensor_pin(tensor, err);
    return view.data ? view : (tg_view){0};
}

static bool check_same_shape(const char *function, const tg_tensor *tensor, const tg_view *view,
                             tg_error *err) {
    return tgi_view_same_shape(&tensor->info, view) ||
           tg_fail(err, TG_ERROR_SHAPE, "%s: the tensor is %s but the view is %s", function,
                   tgi_view_name(&tensor->info).text, tgi_view_name(view).text);
}

bool tg_tensor_read(const tg_tensor *tensor, tg_view destination, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tensor, err) || !tgi_view_check_data(&destination, err) ||
        !check_same_shape(__func__, tensor, &destination, err))
        return false;
    const tg_dtype dtype = tensor->info.dtype;
    if (destination.dtype == dtype && tgi_view_is_dense(&destination))
        return tgi_tensor_read_bytes(tensor, 0, destination.data, tg_tensor_bytes(tensor), err);

    const int64_t count = tgi_view_count(&destination);
    const size_t size = tg_dtype_size(dtype);
    tgi_views_simplify(&destination, 1);
    const int last = destination.rank - 1;
    const int64_t length = destination.shape[last];
    _Alignas(TGI_ALIGNMENT) char chunk[READ_CHUNK_BYTES];
    for (int64_t done = 0, piece = 0; done < count; done += piece) {
        piece = tgi_min((int64_t)(sizeof chunk / size), length - done % length);
        if (!tgi_tensor_read_bytes(tensor, (size_t)done * size, chunk, (size_t)piece * size, err))
            return false;
        tgi_convert(tgi_view_at(&destination, tgi_view_offset(&destination, last + 1, done)),
                    destination.dtype, destination.strides[last], chunk, dtype, 1, piece);
    }
    return true;
}

static bool overlaps(const tg_tensor *tensor, const tg_view *view) {
    if (!view->data || !tgi_view_count(view))
        return false;
    int64_t first = 0;
    int64_t last = 0;
    for (int axis = 0; axis < view->rank; axis++)
        *(view->strides[axis] < 0 ? &first : &last) +=
            view->strides[axis] * (view->shape[axis] - 1);
    const uintptr_t own = (uintptr_t)tensor->data;
    return (uintptr_t)tgi_view_at(view, first) < own + tg_tensor_bytes(tensor) &&
           (uintptr_t)tgi_view_at(view, last + 1) > own;
}

/* For values that lie in the tensor itself, such as its transpose. */
static bool fill_through_copy(tg_tensor *tensor, const tg_view *values, tg_error *err) {
    if (values->data == tensor->data && values->dtype == tensor->info.dtype &&
        tgi_view_is_dense(values))
        return true;
    tg_tensor *copy = tgi_tensor_new(tensor->heap, &tensor->info, true, err);
    if (!copy)
        return false;
    fill(copy, values);
    memcpy(tensor->data, copy->data, tg_tensor_bytes(tensor));
    tgi_tensor_release(copy);
    return true;
}

bool tg_tensor_write(tg_tensor *tensor, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tensor, err) || !tgi_view_check(&values, err) ||
        !check_same_shape(__func__, tensor, &values, err))
        return false;
    if (!tensor->is_mutable)
        return tg_fail(err, TG_ERROR_ARGUMENT, "tg_tensor_write: %s is a constant tensor",
                       tgi_view_name(&tensor->info).text);
    if (overlaps(tensor, &values))
        return fill_through_copy(tensor, &values, err);
    fill(tensor, &values);
    return true;
}
