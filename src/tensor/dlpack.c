#include "tensor/tensor.h"

#include <dlpack/dlpack.h>
#include <tgraph/dlpack.h>

/* Headers before 0.8 have no name for it. */
enum { BOOL_CODE = 6 };

static DLDataType type_of(tg_dtype dtype) {
    const uint8_t code = dtype == TG_BOOL             ? BOOL_CODE
                         : dtype == TG_BF16           ? kDLBfloat
                         : tg_dtype_is_float(dtype)   ? kDLFloat
                         : tgi_dtype_is_signed(dtype) ? kDLInt
                                                      : kDLUInt;
    return (DLDataType){code, (uint8_t)(8 * tg_dtype_size(dtype)), 1};
}

static tg_dtype dtype_of(DLDataType type, tg_error *err) {
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64 && type.lanes == 1; dtype++)
        if (type_of(dtype).code == type.code && type_of(dtype).bits == type.bits)
            return dtype;
    tg_fail(err, TG_ERROR_UNSUPPORTED, "no dtype has DLPack's code %d with %d bits and %d lanes",
            type.code, type.bits, type.lanes);
    return TG_NO_DTYPE;
}

tg_view tg_view_from_dlpack(const DLManagedTensor *managed, tg_error *err) {
    TGI_ENTER(err, (tg_view){0});
    if (!TGI_REQUIRE(managed, err))
        return (tg_view){0};
    const DLTensor *given = &managed->dl_tensor;
    if (given->device.device_type != kDLCPU && given->device.device_type != kDLCUDAHost)
        tg_fail(err, TG_ERROR_UNSUPPORTED,
                "the DLPack tensor is on a device of type %d, not the host",
                (int)given->device.device_type);
    tg_view view = tg_view_of(given->data ? (char *)given->data + given->byte_offset : NULL,
                              dtype_of(given->dtype, err), given->ndim, given->shape);
    for (int axis = 0; given->strides && axis < view.rank && axis < TG_MAX_RANK; axis++)
        view.strides[axis] = given->strides[axis];
    return !err->code && tgi_view_check_data(&view, err) ? view : (tg_view){0};
}

/* It is never read, and only ties the memory's life to the tensor's. */
typedef struct owner {
    tgi_source source;
    DLManagedTensor *managed;
} owner;

static void give_back(tgi_source *source) {
    DLManagedTensor *managed = ((owner *)source)->managed;
    if (managed->deleter)
        managed->deleter(managed);
    tgi_heap_free(source);
}

tg_tensor *tg_tensor_from_dlpack(tg_arena *arena, DLManagedTensor *managed, tg_error *err) {
    TGI_ENTER(err, NULL);
    static const tgi_source_type type = {NULL, give_back};
    tg_tensor *tensor = tg_tensor_borrow(arena, tg_view_from_dlpack(managed, err), err);
    owner *own = tensor ? tgi_heap_alloc(tensor->heap, sizeof *own, err) : NULL;
    if (!own)
        return NULL;
    *own = (owner){{&type, 1}, managed};
    tensor->source = &own->source;
    return tensor;
}

typedef struct exported {
    DLManagedTensor managed;
    tg_view view;
} exported;

static void release(DLManagedTensor *managed) {
    if (managed->manager_ctx)
        tgi_tensor_unpin(managed->manager_ctx);
    tgi_tensor_release(managed->manager_ctx);
    tgi_heap_free(managed);
}

static DLManagedTensor *describe(tgi_heap *heap, const tg_view *view, tg_error *err) {
    exported *own = tgi_heap_alloc(heap, sizeof *own, err);
    if (!own)
        return NULL;
    own->view = *view;
    own->managed = (DLManagedTensor){{view->data,
                                      {kDLCPU, 0},
                                      view->rank,
                                      type_of(view->dtype),
                                      own->view.shape,
                                      own->view.strides},
                                     .deleter = release};
    return &own->managed;
}

DLManagedTensor *tg_tensor_to_dlpack(const tg_tensor *tensor, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_view view = TGI_REQUIRE(tensor, err) ? tg_tensor_view(tensor, err) : (tg_view){0};
    DLManagedTensor *managed = view.data ? describe(tensor->heap, &view, err) : NULL;
    if (managed)
        managed->manager_ctx = tgi_tensor_retain(tensor);
    else if (view.data)
        tgi_tensor_unpin(tensor);
    return managed;
}

DLManagedTensor *tg_view_to_dlpack(tg_arena *arena, tg_view view, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && tgi_view_check_data(&view, err)
               ? describe(tgi_arena_heap(arena), &view, err)
               : NULL;
}
