#include "tensor/dtype.h"

static const struct {
    char name[5];
    uint8_t size;
} dtypes[] = {
    [TG_NO_DTYPE] = {"?", 0}, [TG_BOOL] = {"bool", 1}, [TG_I8] = {"i8", 1},
    [TG_I16] = {"i16", 2},    [TG_I32] = {"i32", 4},   [TG_I64] = {"i64", 8},
    [TG_U8] = {"u8", 1},      [TG_U16] = {"u16", 2},   [TG_U32] = {"u32", 4},
    [TG_U64] = {"u64", 8},    [TG_F16] = {"f16", 2},   [TG_BF16] = {"bf16", 2},
    [TG_F32] = {"f32", 4},    [TG_F64] = {"f64", 8},
};

const char *tg_dtype_name(tg_dtype dtype) {
    return dtypes[tgi_dtype_is_valid(dtype) ? dtype : TG_NO_DTYPE].name;
}

size_t tg_dtype_size(tg_dtype dtype) {
    return dtypes[tgi_dtype_is_valid(dtype) ? dtype : TG_NO_DTYPE].size;
}

bool tg_dtype_is_float(tg_dtype dtype) {
    return dtype >= TG_F16 && dtype <= TG_F64;
}
