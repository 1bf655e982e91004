/* The arguments of the tuned kernels. Host and device both compile this. Strides are in elements.
 */
#ifndef TGI_GPU_CUDA_KERNELS_CUDA_ABI_H
#define TGI_GPU_CUDA_KERNELS_CUDA_ABI_H

enum { TGI_WARP = 32, TGI_TILE = 16, TGI_ROW_PADDING = 16 };
enum { TGI_MAX_EXTRAS = 12, TGI_FINISH_ROWS = 8 };

typedef struct tgi_projection_args {
    tgi_address weights[2]; /* `finish_products` has the products here */
    tgi_address result;
    int32_t n, product_count;
    int32_t end; /* of its tiles, which follow those of the projection before */
} tgi_projection_args;

typedef struct tgi_extra_args {
    tgi_address data;
    int64_t row_stride, column_stride;
} tgi_extra_args;

typedef struct tgi_project_args {
    tgi_address x, norm;
    tgi_address rounded, row_scales; /* in scratch */
    int64_t x_stride, rows;
    float epsilon;
    int32_t block_rows, row_blocks;
    /* Only for a gathered projection, whose rows are one for each index. */
    tgi_address indices, fault;
    int64_t step, experts, expert_size;
    int32_t x_sharers;
    tgi_projection_args projections[4];
    tgi_extra_args extras[TGI_MAX_EXTRAS];
} tgi_project_args;

/* A block of `gemm` has a tile for each warp, and takes x in chunks along k. */
enum { TGI_GEMM_WARPS = 8, TGI_CHUNK = 64, TGI_SUM_PITCH = 8 * TGI_GEMM_WARPS + 2 };

typedef struct __attribute__((aligned(64))) tgi_cuda_gemm_args {
    uint64_t x_map[16];
    tgi_project_args project;
    int32_t splits, x_stages;
} tgi_cuda_gemm_args;

/* Eight weights are an octet. */
typedef struct tgi_decode_args {
    tgi_address weight, result;
    int64_t first_octet, octets;
} tgi_decode_args;

/* a [m, k] times the transpose of b [n, k]. Each stride is that of the axis that is not dense. */
typedef struct tgi_dense_args {
    tgi_address result, sequel, a, b;
    int64_t m, n, k, a_stride, b_stride;
    tgi_extra_args extras[7];
} tgi_dense_args;

enum { TGI_MAX_SUMS = 40 };

/* The transpose of a [k, m] times b [k, n]. With no `a`, m is 1 and the rows of b are added. */
typedef struct tgi_sum_args {
    tgi_address result, parts, a, b;
    int64_t k, a_stride, b_stride, chunk_length;
    int32_t m, n, tiles, chunks, first_counter;
    uint32_t end; /* of its blocks */
} tgi_sum_args;

typedef struct tgi_sums_args {
    tgi_address counters;
    tgi_sum_args sums[TGI_MAX_SUMS];
} tgi_sums_args;

/*
 * An index is three digits, the last of which changes quickest. Each digit moves along the image's
 * height and width, and through the image and the other array that the index belongs to.
 */
typedef struct tgi_digit_args {
    int32_t count, sizes[3];
    int32_t image_stride, steps[2], origins[2];
    int32_t strides[3];
} tgi_digit_args;

/* For each group, the other factor [n, terms] times the patches [terms, rows] of the image. */
typedef struct tgi_convolve_args {
    tgi_address result, image, other;
    tgi_digit_args rows, terms; /* their strides are those of the result and of the other factor */
    int32_t extents[2], image_strides[2];
    int32_t n, other_stride, result_stride;
    int32_t groups, image_group_stride, other_group_stride, result_group_stride;
    int32_t chunk_length, chunk_stride;
} tgi_convolve_args;

/* As many as fit in the 4 KiB that a kernel's arguments may take. */
enum { TGI_MAX_CHAINS = 32, TGI_MAX_MAP_ADDRESSES = 440 };

typedef struct tgi_maps_args {
    struct {
        int64_t count;
        uint32_t end; /* of its blocks */
        uint16_t kind, first_address;
    } chains[TGI_MAX_CHAINS];
    tgi_address addresses[TGI_MAX_MAP_ADDRESSES]; /* each map's operands, then its result */
} tgi_maps_args;

typedef struct tgi_strided {
    tgi_address data;
    int64_t strides[4];
} tgi_strided;

/* The fewest keys that are worth a block of their own. */
enum { TGI_SPLIT_KEYS = 256 };

typedef struct tgi_flash_args {
    tgi_strided queries, keys, values, positions, result;
    tgi_address partials, counters;
    /* Only for a kernel that places its lone tokens. `queries` are then not yet turned. */
    tgi_strided new_keys, new_values, cosines, sines;
    tgi_address fault;
    int64_t step;
    int32_t rows; /* for one head of keys: tokens times `group` */
    int32_t batch, key_count, kv_heads, group, row_blocks, splits;
    float scale;
} tgi_flash_args;

enum { TGI_OWNED_ROWS = 64, TGI_QUERY_STATISTICS = 4 };

typedef struct tgi_wide_attention_args {
    tgi_strided queries, keys, values, positions, mask, bias, result, cotangents, gradients[3];
    tgi_address statistics;
    int32_t batch, heads, key_heads, sharers, tokens, key_count;
    float scale;
} tgi_wide_attention_args;

enum { TGI_MAX_PLACINGS = 4, TGI_PLACE_THREADS = 64 };
enum { TGI_PLACE_F32, TGI_PLACE_F16, TGI_PLACE_BF16 };

typedef struct tgi_placing_args {
    tgi_strided source, result, cosines, sines;
    tgi_strided positions; /* if set, `result` is a cache */
    int64_t batch, heads, tokens, size, capacity, pairs;
    int32_t source_type, result_type, is_interleaved;
    int32_t token_blocks; /* blocks for each token */
    int64_t end;          /* of its blocks */
} tgi_placing_args;

typedef struct tgi_place_args {
    tgi_placing_args placings[TGI_MAX_PLACINGS];
    tgi_address fault;
    int64_t step;
} tgi_place_args;

#endif
