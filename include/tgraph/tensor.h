/* Dtypes, views of host memory, and tensors. */
#ifndef TGRAPH_TENSOR_H
#define TGRAPH_TENSOR_H

#include "arena.h"

TG_BEGIN_DECLS

#define TG_MAX_RANK 8

typedef enum tg_dtype {
    TG_NO_DTYPE = 0,
    TG_BOOL, /**< one byte, 0 or 1 */
    TG_I8,
    TG_I16,
    TG_I32,
    TG_I64,
    TG_U8,
    TG_U16,
    TG_U32,
    TG_U64,
    TG_F16,
    TG_BF16,
    TG_F32,
    TG_F64,
} tg_dtype;

/** "f32", "bool" and so on; "?" for what is no dtype. */
TG_API const char *tg_dtype_name(tg_dtype dtype);
/** Bytes in one element; 0 for what is no dtype. */
TG_API size_t tg_dtype_size(tg_dtype dtype);
TG_API bool tg_dtype_is_float(tg_dtype dtype); /**< f16, bf16, f32 or f64 */

/** Describes host memory and owns nothing. */
typedef struct tg_view {
    void *data;
    tg_dtype dtype;
    int rank;
    int64_t shape[TG_MAX_RANK];
    int64_t strides[TG_MAX_RANK]; /**< in elements; may be 0 or negative */
} tg_view;

/** A row-major view. `data` may be NULL where only the dtype and shape matter. */
TG_API tg_view tg_view_of(const void *data, tg_dtype dtype, int rank, const int64_t *shape);

/** `TG_VIEW(pixels, TG_F32, 32, 784)`. A scalar is `tg_view_of(&x, TG_F32, 0, NULL)`. */
#ifdef __cplusplus
#define TG_VIEW(...) tg_view_of_sizes(__VA_ARGS__)
#else
#define TG_VIEW(data, dtype, ...)                                                                  \
    tg_view_of(data, dtype, TG_COUNT_OF(int64_t, __VA_ARGS__), (const int64_t[]){__VA_ARGS__})
#endif

/** The number of elements. */
TG_API int64_t tg_view_count(tg_view view);

/** The element at a row-major `index`, as a double; NaN if there is none. */
TG_API double tg_view_get(tg_view view, int64_t index);

/** Copies between views of one shape that do not overlap, and converts as `tg_cast` does. */
TG_API bool tg_view_copy(tg_view destination, tg_view source, tg_error *err);

/**
 * A row-major array that an arena owns. A constant tensor never changes, so plans may fold and
 * pack it. A mutable tensor is read live on every run, and graphs can assign to it.
 */
typedef struct tg_tensor tg_tensor;

/** A constant copy of `values`. */
TG_API tg_tensor *tg_tensor_constant(tg_arena *arena, tg_view values, tg_error *err);

/** A mutable copy of `values`, or zeros if `values.data` is NULL. */
TG_API tg_tensor *tg_tensor_mutable(tg_arena *arena, tg_view values, tg_error *err);

/** A mutable tensor over the caller's row-major memory, which must outlive every use of it. */
TG_API tg_tensor *tg_tensor_borrow(tg_arena *arena, tg_view memory, tg_error *err);

/** The dtype and shape, with NULL for `data`. It reads no file. */
TG_API tg_view tg_tensor_info(const tg_tensor *tensor);
/** The size of its plain values, wherever and however they are held now. */
TG_API size_t tg_tensor_bytes(const tg_tensor *tensor);
TG_API bool tg_tensor_is_mutable(const tg_tensor *tensor); /**< a borrowed one is too */

/**
 * The tensor's own memory, valid as long as the tensor is. Write only to a mutable tensor, and
 * only between runs. A weight that is packed or still in its file gets a plain copy that stays;
 * `tg_tensor_read` avoids that.
 */
TG_API tg_view tg_tensor_view(const tg_tensor *tensor, tg_error *err);

/** Copies the values into `destination`, which has the tensor's shape and any dtype. */
TG_API bool tg_tensor_read(const tg_tensor *tensor, tg_view destination, tg_error *err);

/**
 * Overwrites a mutable tensor, between runs, with `values` of its shape and any dtype, or with
 * zeros if `values.data` is NULL.
 */
TG_API bool tg_tensor_write(tg_tensor *tensor, tg_view values, tg_error *err);

typedef enum tg_quant_mode {
    /* MLX's: a layer has `weight` and `scales`, and if affine also `biases`. */
    TG_QUANT_AFFINE = 0, /**< value = code * scale + bias */
    TG_QUANT_MXFP4,
    TG_QUANT_MXFP8,
    TG_QUANT_NVFP4,
    /* GGUF's: a layer has only `weight`, whose rows are the blocks' bytes, as u8. */
    TG_QUANT_Q4_0,
    TG_QUANT_Q4_1,
    TG_QUANT_Q5_0,
    TG_QUANT_Q5_1,
    TG_QUANT_Q8_0,
    TG_QUANT_Q2_K,
    TG_QUANT_Q3_K,
    TG_QUANT_Q4_K,
    TG_QUANT_Q5_K,
    TG_QUANT_Q6_K,
} tg_quant_mode;

/** "affine", "q4_k" and so on; NULL for what is no mode, such as the one past the last. */
TG_API const char *tg_quant_mode_name(tg_quant_mode mode);
/** How many of `weight`, `scales` and `biases` a layer has; 0 for what is no mode. */
TG_API int tg_quant_part_count(tg_quant_mode mode);

/**
 * A quantized format. Affine takes 2, 3, 4, 5, 6 or 8 bits, by default 4, and groups of 32, 64 or
 * 128, by default 64. Every other mode has one width and one group size, which are its defaults.
 */
typedef struct tg_quant {
    tg_quant_mode mode;
    int bits;
    int group_size;
} tg_quant;

TG_END_DECLS

#ifdef __cplusplus
template <typename... Sizes>
inline tg_view tg_view_of_sizes(const void *data, tg_dtype dtype, Sizes... sizes) {
    const int64_t shape[] = {static_cast<int64_t>(sizes)...};
    return tg_view_of(data, dtype, sizeof...(sizes), shape);
}
#endif
#endif
