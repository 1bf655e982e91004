/* One tier's functions. kernels.h says what those in the table do. */
#ifndef TGI_CPU_VECTOR_TIER_H
#define TGI_CPU_VECTOR_TIER_H

#include "cpu/kernels.h"
#include "cpu/vector/vector.h"

#define tgi_run_update TGI_TIERED(tgi_run_update)
#define tgi_blend_places TGI_TIERED(tgi_blend_places)
#define tgi_copy_tile TGI_TIERED(tgi_copy_tile)
#define tgi_widen_tile TGI_TIERED(tgi_widen_tile)
#define tgi_narrow_tile TGI_TIERED(tgi_narrow_tile)
#define tgi_rope_row TGI_TIERED(tgi_rope_row)
#define tgi_reduce_row TGI_TIERED(tgi_reduce_row)
#define tgi_reduce_columns TGI_TIERED(tgi_reduce_columns)
#define tgi_find_in_row TGI_TIERED(tgi_find_in_row)
#define tgi_find_in_columns TGI_TIERED(tgi_find_in_columns)
#define tgi_attend TGI_TIERED(tgi_attend)
#define tgi_attend_merge TGI_TIERED(tgi_attend_merge)

extern const tgi_tile_ops TGI_TIERED(tgi_tile_ops);
tgi_updater tgi_run_update;

/* AVX-512 uses that of AVX2, to save space. */
void tgi_blend_places(const tgi_blending *job, int64_t begin, int64_t end);
void tgi_blend_places_avx2(const tgi_blending *job, int64_t begin, int64_t end);

void tgi_copy_tile(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                   int64_t columns);
tgi_tile_conversion tgi_widen_tile, tgi_narrow_tile;

extern const tgi_row_kernels TGI_TIERED(tgi_rows);
void tgi_rope_row(float *to, const float *x, const float *cosines, const float *sines,
                  int64_t pairs, bool interleaved);

float tgi_reduce_row(tgi_reduction kind, const float *x, int64_t count);
void tgi_reduce_columns(tgi_reduction kind, float *to, const float *x, int64_t stride,
                        int64_t count, int64_t columns);
int64_t tgi_find_in_row(tgi_reduction kind, const float *x, int64_t count);
void tgi_find_in_columns(tgi_reduction kind, int64_t *to, const float *x, int64_t stride,
                         int64_t count, int64_t columns);

void tgi_attend(const tgi_attention *attention, const tgi_attention_part *part);
void tgi_attend_merge(const tgi_attention *attention, const tgi_attention_part *part,
                      int64_t chunk_count);

static inline int64_t tgi_whole_vectors(int64_t count) {
    return (count + VEC_LANES - 1) & -(int64_t)VEC_LANES;
}

/* The size of a bool, f16, bf16 or f32. */
static inline int64_t tgi_lane_size(tg_dtype dtype) {
    return dtype == TG_F32 ? 4 : 2 - (dtype == TG_BOOL);
}

#endif
