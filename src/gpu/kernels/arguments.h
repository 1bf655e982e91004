/*
 * The arguments of the shared kernels. The host and the kernels both compile this file. Addresses
 * come first, every field takes 8 bytes, and strides are in elements.
 */
#ifndef TGI_GPU_KERNELS_ARGUMENTS_H
#define TGI_GPU_KERNELS_ARGUMENTS_H

enum { TGI_WALK_RANK = 8, TGI_MAP_INPUTS = 8 };

/* The axes that a flat index runs over, the last first. Strides for it are in that order too. */
typedef struct tgi_walk {
    int64_t count, rank;
    int64_t shape[TGI_WALK_RANK];
} tgi_walk;

typedef struct tgi_strides {
    int64_t of[TGI_WALK_RANK];
} tgi_strides;

/* For an array of up to four axes, the first first. */
typedef struct tgi_strides4 {
    int64_t batch, head, token, feature;
} tgi_strides4;

typedef struct tgi_map_arguments {
    tgi_address result, inputs[TGI_MAP_INPUTS];
    tgi_walk walk;
    tgi_strides strides[1 + TGI_MAP_INPUTS]; /* the result's, then the inputs' */
} tgi_map_arguments;

typedef struct tgi_iota_arguments {
    tgi_address result;
    int64_t start, count;
} tgi_iota_arguments;

typedef struct tgi_gather_arguments {
    tgi_address result, x, indices, fault;
    int64_t step, element_size, axis_size, axis_stride;
    tgi_walk walk;
    tgi_strides strides[2]; /* of x, but for the axis, and of the indices */
} tgi_gather_arguments;

typedef struct tgi_random_arguments {
    tgi_address result, key;
    int64_t count;
} tgi_random_arguments;

typedef struct tgi_dynamic_arguments {
    tgi_address result, x, start, updates, fault;
    int64_t step, element_size, size, length, is_update;
    int64_t start_stride; /* along the axis: the updates', or else that of x */
    tgi_walk walk;
    tgi_strides strides[3];
} tgi_dynamic_arguments;

/* Of a lane's keys: the most that one launch sorts, and that one group places. */
enum { TGI_SORTED_RUN = 2048, TGI_RANKED_ENTRIES = 16 };

/* Each lane has `count` keys. `size` bounds those that are indices; `kept` is for a sort node. */
typedef struct tgi_sort_arguments {
    tgi_address keys, sorted, runs, fault, values, indices;
    int64_t step, size, count, key_stride, run_length, kept, inner, is_descending;
    tgi_walk lanes;
    tgi_strides lane_strides;
} tgi_sort_arguments;

/* A scatter does not sort so few indices. */
enum { TGI_UNSORTED_ENTRIES = 32 };

typedef struct tgi_scatter_arguments {
    tgi_address result, x, indices, updates, fault, sorted;
    int64_t step, size, count, index_stride, update_stride;
    tgi_walk walk;
    tgi_strides strides[4];
} tgi_scatter_arguments;

typedef struct tgi_append_arguments {
    tgi_address cache, entries, positions, fault;
    int64_t step, element_size, groups;
    int64_t batch, heads, tokens, size, capacity;
    tgi_strides4 cache_strides, entry_strides, position_strides;
} tgi_append_arguments;

/* x and the result are dense [lanes / inner, length, inner]. */
typedef struct tgi_cumsum_arguments {
    tgi_address result, x;
    int64_t lanes, length, inner, helpers;
} tgi_cumsum_arguments;

/* Members of each place are cut into `chunks`. If there are several, the results are partials. */
typedef struct tgi_reduce_arguments {
    tgi_address result, x, partials;
    int64_t reads_partials, wants_smallest, wants_index;
    int64_t chunks, chunk_length;
    int64_t lanes;     /* threads for each place, a power of two */
    int64_t lane_step; /* between their thread indices */
    tgi_walk places, members;
    tgi_strides place_strides, member_strides;
} tgi_reduce_arguments;

enum { TGI_PARTIAL_SIZE = 16 };

typedef struct tgi_rows_arguments {
    tgi_address result, x, weight, bias;
    tgi_address cotangent, addend, products, labels, fault;
    int64_t length, lanes, step, ignored_label;
    float epsilon, unused;
    tgi_walk rows;
    tgi_strides strides[2]; /* of the result and of x */
} tgi_rows_arguments;

typedef struct tgi_rope_arguments {
    tgi_address result, x, cosines, sines;
    int64_t count, heads, tokens, size, pairs, is_interleaved;
    tgi_strides4 result_strides, x_strides, cosine_strides, sine_strides;
} tgi_rope_arguments;

typedef struct tgi_matrix_strides {
    int64_t row, column;
} tgi_matrix_strides;

typedef struct tgi_lookup_arguments {
    tgi_address result, indices, fault, table;
    int64_t step, count, rows, columns;
    tgi_matrix_strides strides;
} tgi_lookup_arguments;

enum {
    TGI_PRODUCT_WEIGHTS = 2,
    TGI_PRODUCT_EXTRAS = 7,
    TGI_PRODUCT_TILE = 64,
    TGI_PRODUCT_COLUMNS = 8, /* of a group that takes one row */
};

/* x [m, k] times the transposes of weights [n, k], for each index of the batch. */
typedef struct tgi_product_arguments {
    tgi_address result, x, weights[TGI_PRODUCT_WEIGHTS], indices, fault;
    tgi_address extras[TGI_PRODUCT_EXTRAS];
    int64_t m, n, k, result_stride;
    int64_t step, experts, expert_size; /* if gathered; the size is in bytes */
    tgi_matrix_strides x_strides, weight_strides[TGI_PRODUCT_WEIGHTS];
    tgi_matrix_strides extra_strides[TGI_PRODUCT_EXTRAS];
    tgi_walk batch;
    /* Of the result, x, and the indices if gathered or else the first weight, which is then f32. */
    tgi_strides batch_strides[3];
} tgi_product_arguments;

/* x has `size` elements along the axis, and y has `places`. */
typedef struct tgi_window_axis {
    int64_t stride, dilation, padding, taps, size, places;
} tgi_window_axis;

typedef struct tgi_factor_strides {
    int64_t digits[3], column, group;
} tgi_factor_strides;

/* For each group, patches [m, k] of the image times the other factor [k, n]. */
typedef struct tgi_convolution_arguments {
    tgi_address result, image, other, partials;
    int64_t m, n, k, groups, count, chunks, chunk_length;
    int64_t row_sizes[3], term_sizes[3], image_group_stride;
    tgi_strides4 image_strides;
    tgi_factor_strides other_strides, result_strides;
    tgi_window_axis axes[2];
} tgi_convolution_arguments;

typedef struct tgi_pool_arguments {
    tgi_address result, x, cotangent, taps;
    int64_t count, gives_taps;
    tgi_window_axis axes[2];
} tgi_pool_arguments;

/* A group takes this many queries of one key head, and this many features of their results. */
enum { TGI_ATTENTION_QUERIES = 8, TGI_ATTENTION_FEATURES = 128 };

typedef struct tgi_attention_arguments {
    tgi_address result, queries, keys, values, positions, mask, bias;
    int64_t has_positions, has_mask, has_bias;
    int64_t key_heads, sharers, tokens, key_count, size, value_size;
    int64_t query_blocks, feature_blocks;
    float scale, unused;
    tgi_strides4 result_strides, query_strides, key_strides, value_strides;
    tgi_strides4 position_strides, mask_strides, bias_strides;
} tgi_attention_arguments;

#endif
