/* The matrix kernels on hand-made steps, which reach every combination that a plan could. */
#include "harness.h"

#include "cpu/gemm/driver.h"
#include "cpu/gemm/packed.h"
#include "support/weights.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_OPERANDS = 32, DIRT = 0xff, STEPS = TGI_INT8_LIMIT };

typedef struct kind {
    tg_dtype dtype;
    int bits, group_size;
    tg_quant_mode mode;
} kind;

/* clang-format off */
static const kind formats[] = {
    {TG_F32},         {TG_BF16},         {TG_F16},         {TG_BF16, 4, 64},  {TG_F16, 4, 32},
    {TG_F32, 4, 128}, {TG_F16, 8, 64},   {TG_F32, 8, 32},  {TG_BF16, 8, 128}, {TG_F16, 2, 64},
    {TG_F32, 3, 32},  {TG_BF16, 3, 128}, {TG_BF16, 5, 64}, {TG_F16, 6, 128},  {TG_F32, 6, 32},
    {.mode = TG_QUANT_MXFP4}, {.mode = TG_QUANT_MXFP8}, {.mode = TG_QUANT_NVFP4},
    {.mode = TG_QUANT_Q4_0},  {.mode = TG_QUANT_Q4_1},  {.mode = TG_QUANT_Q5_0},
    {.mode = TG_QUANT_Q5_1},  {.mode = TG_QUANT_Q8_0},  {.mode = TG_QUANT_Q2_K},
    {.mode = TG_QUANT_Q3_K},  {.mode = TG_QUANT_Q4_K},  {.mode = TG_QUANT_Q5_K},
    {.mode = TG_QUANT_Q6_K}};
/* clang-format on */

static tgi_weight_format format_of(kind given) {
    tg_quant quant = {given.mode, given.bits, given.group_size};
    if (quant.mode)
        assert_true(tgi_quant_resolve(&quant, &(tg_error){0}));
    return tgi_weight_format_of(quant, quant.mode ? TG_U8 : given.dtype);
}

typedef struct weight {
    tgi_weight_format format;
    int64_t n, k;
    int part_count;
    tg_view parts[TGI_MAX_PARTS];
    const tg_tensor *constants[TGI_MAX_PARTS]; /* NULL unless frozen */
    float *values;
} weight;

/* From `malloc`, so that a sanitizer sees any access past its end. */
static void *dirty_bytes(tg_arena *arena, size_t size) {
    void *bytes = malloc(size ? size : 1);
    if (!bytes)
        abort();
    assert_true(tg_arena_defer(arena, free, bytes, NULL));
    return memset(bytes, DIRT, size);
}

static tg_view dirty_matrix(tg_arena *arena, tg_dtype dtype, int64_t rows, int64_t columns) {
    return TG_VIEW(dirty_bytes(arena, rows * columns * tg_dtype_size(dtype)), dtype, rows, columns);
}

static tg_view random_matrix(tg_arena *arena, uint64_t *seed, tg_dtype dtype, int64_t rows,
                             int64_t columns) {
    const tg_view view = dirty_matrix(arena, dtype, rows, columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        const float value = (float)(uint32_t)random_bits(seed) * 0x1p-31F - 1;
        tgi_convert(tgi_view_at(&view, i), dtype, 1, &value, TG_F32, 1, 1);
    }
    return view;
}

static void decode_weight(weight *w) {
    if (w->format.quant.bits)
        tgi_quant_decode(w->format.quant, w->parts[0].data, w->parts[1].data, w->parts[2].data,
                         w->format.dtype, w->values, w->n * w->k);
    else
        tgi_convert(w->values, TG_F32, 1, w->parts[0].data, w->format.dtype, 1, w->n * w->k);
}

/* `k` is rounded up to whole blocks. */
static weight random_weight(tg_arena *arena, uint64_t *seed, kind given, int64_t n, int64_t k) {
    const tgi_weight_format format = format_of(given);
    const tg_quant quant = format.quant;
    k = quant.bits ? tgi_round_up(k, tgi_quant_block_size(quant)) : k;
    weight w = {format, n, k, tgi_quant_part_count(quant),
                .values = dirty_bytes(arena, n * k * sizeof(float))};
    const tg_tree *layer =
        quant.bits ? random_quantized(arena, seed, quant, TG_VIEW(NULL, format.dtype, n, k)) : NULL;
    if (!layer)
        w.parts[0] = random_matrix(arena, seed, format.dtype, n, k);
    for (int part = 0; layer && part < w.part_count; part++) {
        w.parts[part] = dirty_matrix(arena, tgi_quant_part_dtype(quant, part, format.dtype), n,
                                     tgi_weight_elements(&format, part, k));
        const tg_tensor *tensor = tg_tree_tensor(layer, tgi_part_names[part], NULL);
        assert_true(tg_tensor_read(tensor, w.parts[part], NULL));
    }
    decode_weight(&w);
    return w;
}

static weight frozen(tg_arena *arena, weight w) {
    for (int part = 0; part < w.part_count; part++)
        assert_non_null(w.constants[part] = tg_tensor_constant(arena, w.parts[part], NULL));
    return w;
}

static weight column_major(tg_arena *arena, weight w) {
    for (int part = 0; part < w.part_count; part++) {
        tg_view copy = w.parts[part];
        copy.data = dirty_bytes(arena, tgi_view_bytes(&copy));
        copy.strides[0] = 1;
        copy.strides[1] = w.n;
        tgi_view_copy(&copy, &w.parts[part]);
        w.parts[part] = copy;
    }
    return w;
}

typedef struct project {
    tg_view operands[MAX_OPERANDS], results[TGI_MAX_PROJECTIONS];
    const tg_tensor *constants[MAX_OPERANDS];
    tgi_projection projections[TGI_MAX_PROJECTIONS];
    int operand_count, result_count;
} project;

static void add_product(project *step, tgi_projection *projection, const weight *w) {
    projection->products[projection->product_count++] =
        (tgi_product){w->format.quant, step->operand_count};
    for (int part = 0; part < w->part_count; part++) {
        step->constants[step->operand_count] = w->constants[part];
        step->operands[step->operand_count++] = w->parts[part];
    }
    projection->first_extra = step->operand_count;
}

static tgi_value value_of(const tg_view *view, const tg_tensor *constant) {
    tgi_value value = {.dtype = view->dtype, .shape.rank = 2, .constant = constant};
    for (int axis = 0; axis < 2; axis++) {
        value.shape.dims[axis].value = view->shape[axis];
        value.strides[axis].value = view->strides[axis];
    }
    return value;
}

static void run_project(tg_arena *arena, const project *given, tg_device *device,
                        tg_precision precision) {
    tgi_value values[MAX_OPERANDS];
    const tgi_value *value_list[MAX_OPERANDS];
    const tg_view *operands[MAX_OPERANDS], *results[TGI_MAX_PROJECTIONS];
    for (int i = 0; i < given->operand_count; i++) {
        values[i] = value_of(&given->operands[i], given->constants[i]);
        value_list[i] = &values[i];
        operands[i] = &given->operands[i];
    }
    for (int i = 0; i < given->result_count; i++)
        results[i] = &given->results[i];
    tgi_step step = {.kind = TGI_STEP_PROJECT,
                     .projections = given->projections,
                     .operands = value_list,
                     .operand_count = given->operand_count,
                     .result_count = given->result_count};
    tg_error err = {0};
    tgi_project_kernel.prepare(&(tgi_preparation){device, precision, tgi_arena_pool(arena)}, &step,
                               &err);
    assert_ok(&err);
    for (int i = 0; i < given->operand_count; i++)
        assert_int_equal(step.packed_operands >> i & 1,
                         given->constants[i] && tgi_view_count(&given->operands[i]));
    tgi_call call = {.step = &step, .device = device, .operands = operands, .results = results};
    const size_t size = tgi_project_kernel.scratch_size(&call);
    call.scratch = tgi_alloc_aligned(&(tg_allocator){0}, size, &err);
    memset(call.scratch, DIRT, size);
    tgi_project_kernel.run(&call, &err);
    tgi_free_aligned(&(tg_allocator){0}, call.scratch);
    tgi_project_kernel.release(&step);
    assert_ok(&err);
}

static void free_device(void *device) {
    tg_device_free(device);
}

static tg_device *open_device(tg_arena *arena, const char *tier, int threads) {
    tg_error err = {0};
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = threads, .max_tier = tier}, &err);
    tg_arena_defer(arena, free_device, device, &err);
    assert_ok(&err);
    return device;
}

static tg_view multiply(tg_arena *arena, tg_view x, const weight *w, tg_device *device,
                        tg_precision precision) {
    project step = {.operands = {x},
                    .operand_count = 1,
                    .results = {dirty_matrix(arena, TG_F32, x.shape[0], w->n)},
                    .result_count = 1};
    add_product(&step, &step.projections[0], w);
    run_project(arena, &step, device, precision);
    return step.results[0];
}

/* The peak; with an outlier, half of it or else the largest magnitude outside its four values. */
static float group_limit(const float *group, int size) {
    int peak = 0;
    for (int i = 0; i < size; i++)
        peak = fabsf(group[i]) > fabsf(group[peak]) ? i : peak;
    float limit = fabsf(group[peak]) / (tgi_has_outlier(size) ? 2.0F : 1.0F);
    for (int i = 0; i < size; i++)
        limit = i / 4 == peak / 4 ? limit : fmaxf(limit, fabsf(group[i]));
    return limit;
}

static float as_multiplied(float value, tgi_rounding rounding) {
    return rounding.kind == TGI_ROUND_BF16 ? tgi_bf16_to_f32(tgi_f32_to_bf16(value)) : value;
}

/* The product in f64, of x rounded as the kernels round it. */
static tg_view expected_product(tg_arena *arena, tg_view x, const weight *w,
                                tgi_rounding rounding) {
    const int64_t k = w->k;
    const tg_view result = dirty_matrix(arena, TG_F64, x.shape[0], w->n);
    double *row = dirty_bytes(arena, k * sizeof *row);
    float *values = dirty_bytes(arena, w->n * k * sizeof *values);
    for (int64_t i = 0; i < w->n * k; i++)
        values[i] = as_multiplied(w->values[i], rounding);
    for (int64_t r = 0; r < x.shape[0]; r++) {
        const float *from = (const float *)x.data + r * x.strides[0];
        float limit = 0;
        for (int64_t i = 0; i < k; i++) {
            row[i] = as_multiplied(from[i], rounding);
            if (rounding.kind != TGI_ROUND_INT8)
                continue;
            if (i % rounding.group_size == 0)
                limit = group_limit(from + i, rounding.group_size);
            row[i] = limit ? rint(row[i] * STEPS / limit) * limit / STEPS : 0;
        }
        for (int64_t column = 0; column < w->n; column++) {
            double sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += row[i] * values[column * k + i];
            ((double *)result.data)[r * w->n + column] = sum;
        }
    }
    return result;
}

/*
 * Each group has a value at the limit and any outlier in another quad. None lies
 * near a tie between two int8 steps, so the kernels and the test round it the same way.
 */
static tg_view random_activations(tg_arena *arena, uint64_t *seed, int64_t rows, int64_t k,
                                  tgi_rounding rounding) {
    const tg_view x = dirty_matrix(arena, TG_F32, rows, k);
    const int64_t size = rounding.group_size ? rounding.group_size : TGI_WIDEST_GROUP;
    const bool has_outlier = tgi_has_outlier(size);
    int64_t peak = 0, unit = 0;
    for (int64_t i = 0; i < rows * k; i++) {
        if (i % size == 0) {
            peak = random_between(seed, 0, size - 1);
            unit = random_between(seed, 1, 3);
        }
        const int64_t reach = (has_outlier && i % size / 4 == peak / 4 ? 2 * STEPS : STEPS) - 1;
        int64_t tenths = 10 * random_between(seed, -reach, reach) + random_between(seed, -4, 4);
        if (has_outlier && i % size == peak)
            tenths = 10 * (STEPS + random_between(seed, 1, STEPS - 1)) * (tenths < 0 ? -1 : 1);
        if (i % size == (peak + 9) % size)
            tenths = (int64_t)-10 * STEPS;
        ((float *)x.data)[i] = (float)(tenths * unit) / 4000;
    }
    return x;
}

static const double TOLERANCE = 1e-4;
static const tgi_rounding unrounded = {TGI_ROUND_NONE};

static void check_product(tg_arena *arena, uint64_t *seed, int64_t rows, const weight *w,
                          tg_precision precision) {
    const weight constant = frozen(arena, *w);
    const weight transposed = column_major(arena, *w);
    for (int tier = 0; tier_at(tier); tier++) {
        tg_device *alone = open_device(arena, tier_at(tier), 1);
        const tgi_rounding rounding = tgi_gemm_rounding(tgi_cpu_of(alone), &w->format, precision);
        const tg_view x = random_activations(arena, seed, rows, w->k, rounding);
        const tg_view result = multiply(arena, x, &constant, alone, precision);
        assert_close(result, expected_product(arena, x, w, rounding), TOLERANCE);
        assert_same_bits(multiply(arena, x, w, alone, precision), result);
        tg_device *shared = open_device(arena, tier_at(tier), 3);
        assert_same_bits(multiply(arena, x, &constant, shared, precision), result);
        assert_same_bits(multiply(arena, x, &transposed, shared, precision), result);
    }
}

/* TG_PRECISION_FAST changes only how f32 weights are multiplied. */
static tg_precision last_precision(kind given) {
    return given.dtype == TG_F32 && !given.bits ? TG_PRECISION_FAST : TG_PRECISION_EXACT;
}

static void every_mode_is_among_the_formats(void **state) {
    (void)state;
    size_t last = 0;
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++) {
        while (last < COUNT(formats) && formats[last].mode != mode)
            last++;
        assert_true(last < COUNT(formats));
    }
}

static void every_format_matches_at_odd_sizes(void **state) {
    static const int64_t sizes[][3] = {{1, 1, 1},    {1, 97, 1157},  {2, 64, 33},   {5, 31, 130},
                                       {9, 160, 77}, {29, 67, 1031}, {281, 33, 64}, {3, 5, 0}};
    uint64_t seed = 1;
    for (size_t f = 0; f < COUNT(formats); f++) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            const weight w = random_weight(*state, &seed, formats[f], sizes[i][1], sizes[i][2]);
            for (tg_precision precision = 0; precision <= last_precision(formats[f]); precision++)
                check_product(*state, &seed, sizes[i][0], &w, precision);
            tg_arena_reset(*state);
        }
    }
}

static void biases_that_cancel_are_skipped_only_where_all_do(void **state) {
    uint64_t seed = 4;
    weight w = random_weight(*state, &seed, (kind){TG_F32, 8, 128}, 70, 1024);
    const float *scales = w.parts[TGI_SCALES].data;
    float *biases = w.parts[TGI_BIASES].data;
    for (int64_t i = 0; i < tgi_view_count(&w.parts[TGI_BIASES]); i++)
        if (i != 8 * 31 + 7)
            biases[i] = -128 * scales[i];
    decode_weight(&w);
    check_product(*state, &seed, 61, &w, TG_PRECISION_DEFAULT);
}

static void a_long_prompt_takes_several_passes(void **state) {
    uint64_t seed = 2;
    for (size_t f = 1; f < 4; f += 2) {
        const weight w = random_weight(*state, &seed, formats[f], 35, 64);
        check_product(*state, &seed, 2203, &w, TG_PRECISION_DEFAULT);
    }
}

static void a_row_does_not_depend_on_the_others(void **state) {
    uint64_t seed = 3;
    for (size_t f = 0; f < COUNT(formats); f++) {
        const weight w = frozen(*state, random_weight(*state, &seed, formats[f], 70, 1099));
        const tg_view x = random_matrix(*state, &seed, TG_F32, 61, w.k);
        for (int tier = 0; tier_at(tier); tier++) {
            tg_device *device = open_device(*state, tier_at(tier), 1);
            for (tg_precision precision = 0; precision <= last_precision(formats[f]); precision++) {
                const tg_view all = multiply(*state, x, &w, device, precision);
                for (int64_t rows = 1; rows < 30; rows += rows < 18 ? 1 : 5)
                    assert_same_bits(
                        multiply(*state, narrow_view(x, 0, rows, rows), &w, device, precision),
                        narrow_view(all, 0, rows, rows));
            }
        }
        tg_arena_reset(*state);
    }
}

/* Without BF16, the best tier's kernels are those that other makers' CPUs get. */
static void the_variants_of_a_tier_agree(void **state) {
    uint64_t seed = 9;
    for (size_t f = 0; f < COUNT(formats); f++) {
        tg_device *own = open_device(*state, NULL, 1);
        tgi_cpu *plain = (tgi_cpu *)open_device(*state, NULL, 1);
        plain->has_bf16 = false;
        plain->gemm = tgi_gemm_kernels_for(plain);
        const weight w = random_weight(*state, &seed, formats[f], 45, 768);
        const tg_view x = random_matrix(*state, &seed, TG_F32, 41, 768);
        assert_same_bits(multiply(*state, x, &w, &plain->device, TG_PRECISION_DEFAULT),
                         multiply(*state, x, &w, own,
                                  w.format.quant.bits ? TG_PRECISION_DEFAULT : TG_PRECISION_EXACT));
    }
}

/* Codes of 0 and of the most that fits, against activations of plus or minus the most steps. */
static void extreme_codes_do_not_saturate(void **state) {
    uint64_t seed = 4;
    for (int bits = 2; bits <= 8; bits += bits == 6 ? 2 : 1) {
        weight w = random_weight(*state, &seed, (kind){TG_F32, bits, 128}, 2, 256);
        memset(w.parts[0].data, 0, tgi_view_bytes(&w.parts[0]));
        memset(w.parts[0].data, 0xff, tgi_view_bytes(&w.parts[0]) / 2);
        memcpy(w.parts[1].data, (float[]){1, 1, 1, 1}, 4 * sizeof(float));
        memset(w.parts[2].data, 0, 4 * sizeof(float));
        decode_weight(&w);
        const tg_view x = dirty_matrix(*state, TG_F32, 50, 256);
        for (int tier = 0; tier_at(tier); tier++) {
            tg_device *device = open_device(*state, tier_at(tier), 1);
            const int size = tgi_gemm_rounding(tgi_cpu_of(device), &w.format, 0).group_size;
            for (int64_t i = 0; i < tgi_view_count(&x); i++) {
                const bool is_outlier = tgi_has_outlier(size) && i % size < 4 && i / 256 % 4 > 1;
                ((float *)x.data)[i] =
                    (float)((i / 256 % 2 ? 1 : -1) * (is_outlier ? 2 * STEPS - 1 : STEPS));
            }
            for (int64_t rows = 1; rows <= 50; rows += rows < 4 ? 1 : 46) {
                const tg_view some = narrow_view(x, 0, 0, rows);
                assert_close(multiply(*state, some, &w, device, 0),
                             expected_product(*state, some, &w, unrounded), 0);
            }
        }
    }
}

static void float_codes_take_the_largest_and_smallest_scales(void **state) {
    uint64_t seed = 11;
    weight w = random_weight(*state, &seed, (kind){.mode = TG_QUANT_MXFP8}, 240, 32);
    for (int i = 0; i < w.n; i++)
        ((uint8_t *)w.parts[TGI_SCALES].data)[i] = (uint8_t)i;
    decode_weight(&w);
    const tg_view x = dirty_matrix(*state, TG_F32, 32, 32);
    for (int i = 0; i < 32 * 32; i++)
        ((float *)x.data)[i] = i % 33 ? 0 : 1;
    for (int tier = 0; tier_at(tier); tier++) {
        for (int64_t rows = 1; rows <= 32; rows *= 32) {
            const tg_view result = multiply(*state, narrow_view(x, 0, 0, rows), &w,
                                            open_device(*state, tier_at(tier), 1), 0);
            for (int64_t i = 0; i < rows * w.n; i++)
                assert_true(tg_view_get(result, i) == w.values[i % w.n * w.k + i / w.n]);
        }
    }
}

/* With one scale for the whole group, the odd values would each be off by one. */
static void an_outlier_does_not_coarsen_its_group(void **state) {
    uint64_t seed = 10;
    const weight w = random_weight(*state, &seed, (kind){TG_F32, 4, 64}, 33, 64);
    const tg_view x = dirty_matrix(*state, TG_F32, 64, 64);
    for (int64_t i = 0; i < tgi_view_count(&x); i++) {
        const int64_t steps = i % 65 ? random_between(&seed, -99, 99) : (int64_t)2 * STEPS;
        ((float *)x.data)[i] = (float)steps / 256;
    }
    for (int tier = 0; tier_at(tier); tier++)
        assert_close(multiply(*state, x, &w, open_device(*state, tier_at(tier), 1), 0),
                     expected_product(*state, x, &w, unrounded), TOLERANCE);
}

/* Rounded once, their groups would be off by a third of what the ordinary values give. */
static void a_few_huge_activations_do_not_drown_the_rest(void **state) {
    enum { ROWS = 550, K = 768, N = 70 };
    static const int huge[] = {36, 430, 496, 498};
    uint64_t seed = 12;
    const tg_view x = random_matrix(*state, &seed, TG_F32, ROWS, K);
    for (int64_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < COUNT(huge) && (row % 5 || row < 30); i++)
            ((float *)x.data)[row * K + huge[i]] = (float)random_between(&seed, 150, 300);
    for (size_t f = 3; f < COUNT(formats); f++) {
        const weight w = frozen(*state, random_weight(*state, &seed, formats[f], N, K));
        const tg_view some = narrow_view(x, 0, 0, f == 3 ? ROWS : 53);
        const tg_view exact = expected_product(*state, some, &w, unrounded);
        double squares = 0;
        for (int64_t i = 0; i < (int64_t)N * K; i++)
            squares += w.values[i] * (double)w.values[i];
        const double ordinary = sqrt(squares / N / 3);
        for (int tier = 0; tier_at(tier); tier++) {
            tg_device *device = open_device(*state, tier_at(tier), 1 + tier);
            const tg_view all = multiply(*state, some, &w, device, 0);
            for (int64_t i = 0; i < tgi_view_count(&all); i++)
                assert_true(fabs(tg_view_get(all, i) - tg_view_get(exact, i)) < 0.04 * ordinary);
            for (int64_t row = 0; row < some.shape[0]; row += 13)
                assert_same_bits(multiply(*state, narrow_view(x, 0, row, 1), &w, device, 0),
                                 narrow_view(all, 0, row, 1));
        }
    }
}

static void large_small_and_zero_activations_stay_finite(void **state) {
    static const float levels[] = {4096, 1e30F, 1e-37F, 0};
    uint64_t seed = 5;
    const weight w = random_weight(*state, &seed, (kind){TG_F16, 4, 64}, 9, 64);
    const tg_view x = dirty_matrix(*state, TG_F32, COUNT(levels), 64);
    for (int64_t i = 0; i < tgi_view_count(&x); i++)
        ((float *)x.data)[i] = levels[i / 64];
    for (int tier = 0; tier_at(tier); tier++)
        assert_close(multiply(*state, x, &w, open_device(*state, tier_at(tier), 1), 0),
                     expected_product(*state, x, &w, unrounded), TOLERANCE);
}

static void nan_and_infinity_reach_their_own_rows_as_in_exact_products(void **state) {
    uint64_t seed = 6;
    for (size_t f = 0; f < COUNT(formats); f++) {
        const weight w = random_weight(*state, &seed, formats[f], 7, 256);
        const tg_view x = random_matrix(*state, &seed, TG_F32, 70, 256);
        float(*rows)[256] = x.data;
        rows[0][3] = NAN;
        rows[2][255] = INFINITY;
        rows[3][64] = -INFINITY;
        rows[69][0] = rows[69][100] = INFINITY;
        const tg_view expected = expected_product(*state, x, &w, unrounded);
        for (int tier = 0; tier_at(tier); tier++) {
            const tg_view result =
                multiply(*state, x, &w, open_device(*state, tier_at(tier), 1), 0);
            for (int64_t i = 0; i < tgi_view_count(&result); i++) {
                const double value = tg_view_get(result, i), wanted = tg_view_get(expected, i);
                assert_int_equal(!isnan(value), !isnan(wanted));
                assert_true(isinf(wanted) ? value == wanted : !isinf(value));
            }
        }
    }
}

/* Four results: plain, with a bias, gated into bf16, and with a residual into a wider buffer. */
static void check_shared_step(tg_arena *arena, uint64_t *seed, tg_device *device, int64_t rows) {
    static const int64_t widths[] = {96, 33, 75, 75, 2100};
    static const size_t kinds[] = {3, 1, 18, 8, 0};
    const tg_view x = random_matrix(arena, seed, TG_F32, rows, 128);
    weight weights[5];
    const float *products[5];
    for (int i = 0; i < 5; i++) {
        weights[i] = random_weight(arena, seed, formats[kinds[i]], widths[i], 128);
        weights[i] = i == 3 ? weights[i] : frozen(arena, weights[i]);
        products[i] = multiply(arena, x, &weights[i], device, 0).data;
    }
    tg_view bias = random_matrix(arena, seed, TG_F32, 1, 33);
    bias.shape[0] = rows;
    bias.strides[0] = 0;
    const tg_view residual = random_matrix(arena, seed, TG_F32, rows, 2100);
    const tg_view wide = dirty_matrix(arena, TG_F32, rows, 2101);
    const tgi_formula sum = {2, 1, {TG_F32, TG_F32}, {{TGI_ADD, TG_F32, 2, {0, 1}}}};
    const tgi_formula gate = {
        2, 2, {TG_F32, TG_F32}, {{TGI_MUL, TG_F32, 2, {0, 1}}, {TGI_CAST, TG_BF16, 1, {2}}}};
    project step = {
        .operands = {x},
        .operand_count = 1,
        .results = {dirty_matrix(arena, TG_F32, rows, 96), dirty_matrix(arena, TG_F32, rows, 33),
                    dirty_matrix(arena, TG_BF16, rows, 75), narrow_view(wide, 1, 0, 2100)},
        .result_count = 4,
        .projections = {{0}, {.formula = sum}, {.formula = gate}, {.formula = sum}}};
    add_product(&step, &step.projections[0], &weights[0]);
    add_product(&step, &step.projections[1], &weights[1]);
    step.operands[step.operand_count++] = bias;
    add_product(&step, &step.projections[2], &weights[2]);
    add_product(&step, &step.projections[2], &weights[3]);
    add_product(&step, &step.projections[3], &weights[4]);
    step.operands[step.operand_count++] = residual;
    run_project(arena, &step, device, TG_PRECISION_DEFAULT);

    assert_same_bits(step.results[0], TG_VIEW(products[0], TG_F32, rows, 96));
    for (int64_t i = 0; i < rows * 33; i++)
        assert_true(tg_view_get(step.results[1], i) ==
                    products[1][i] + (float)tg_view_get(bias, i));
    for (int64_t i = 0; i < rows * 75; i++)
        assert_int_equal(((uint16_t *)step.results[2].data)[i],
                         tgi_f32_to_bf16(products[2][i] * products[3][i]));
    for (int64_t i = 0; i < rows * 2100; i++)
        assert_true(tg_view_get(step.results[3], i) ==
                    products[4][i] + ((float *)residual.data)[i]);
    for (int64_t row = 0; row < rows; row++)
        assert_int_equal(((uint32_t *)wide.data)[row * 2101 + 2100], UINT32_MAX);
}

static void projections_of_mixed_formats_share_a_step(void **state) {
    uint64_t seed = 7;
    for (int tier = 0; tier_at(tier); tier++) {
        for (int64_t rows = 1; rows < 100; rows *= 7) {
            check_shared_step(*state, &seed, open_device(*state, tier_at(tier), 1), rows);
            check_shared_step(*state, &seed, open_device(*state, tier_at(tier), 7), rows);
            tg_arena_reset(*state);
        }
    }
}

static void check_any_range_reads_back(uint64_t *seed, const tg_tensor *tensor,
                                       const tg_view *plain, char *buffer) {
    const int64_t size = (int64_t)tgi_view_bytes(plain);
    assert_null(tensor->data);
    for (int turn = 0; turn < 8; turn++) {
        const int64_t offset = turn ? random_between(seed, 0, size - 1) : 0;
        const int64_t count = turn ? random_between(seed, 1, tgi_min(size - offset, 9000)) : size;
        tg_error err = {0};
        assert_true(tgi_tensor_read_bytes(tensor, offset, buffer, count, &err));
        assert_memory_equal(buffer, (const char *)plain->data + offset, count);
    }
}

static void packing_keeps_every_bit(void **state) {
    uint64_t seed = 8;
    for (size_t f = 0; f < COUNT(formats); f++) {
        const weight plain = random_weight(*state, &seed, formats[f], 291, 2091);
        for (int part = 0; part < plain.part_count; part++) {
            uint8_t *bytes = plain.parts[part].data;
            for (size_t i = 0; i < tgi_view_bytes(&plain.parts[part]); i++) {
                bytes[i] = (uint8_t)random_bits(&seed);
                bytes[i] -= !tgi_quant_check_numbers(plain.format.quant, part, bytes + i, 1, NULL);
            }
        }
        for (int tier = 0; tier_at(tier); tier++) {
            const weight w = frozen(*state, plain);
            multiply(*state, random_matrix(*state, &seed, TG_F32, 1, w.k), &w,
                     open_device(*state, tier_at(tier), 1 + tier), 0);
            for (int part = 0; part < w.part_count; part++)
                check_any_range_reads_back(&seed, w.constants[part], &w.parts[part],
                                           (char *)w.values);
        }
        tg_arena_reset(*state);
    }
}

static void scratch_grows_with_the_sizes_and_then_stops(void **state) {
    const tgi_cpu *cpu = tgi_cpu_of(open_device(*state, NULL, 2));
    for (size_t f = 0; f < COUNT(formats); f++) {
        const tgi_weight_format format = format_of(formats[f]);
        const tgi_gemm_weight w = {format, tgi_gemm_rounding(cpu, &format, 0)};
        tgi_gemm gemm = {.cpu = cpu, .output_count = 1, .outputs = {{1, 1, {w}}}};
        size_t last = 0;
        for (gemm.rows = 1; gemm.rows < 1000000; gemm.rows += 1 + gemm.rows / 9) {
            gemm.k = tgi_round_up(tgi_min(gemm.rows, 4096), format.quant.bits ? TGI_SLAB : 1);
            assert_true(tgi_gemm_scratch_size(&gemm) >= last);
            last = tgi_gemm_scratch_size(&gemm);
        }
        assert_true(last < 12 << 20);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_is_among_the_formats),
        arena_test(every_format_matches_at_odd_sizes),
        arena_test(biases_that_cancel_are_skipped_only_where_all_do),
        arena_test(a_long_prompt_takes_several_passes),
        arena_test(a_row_does_not_depend_on_the_others),
        arena_test(the_variants_of_a_tier_agree),
        arena_test(extreme_codes_do_not_saturate),
        arena_test(float_codes_take_the_largest_and_smallest_scales),
        arena_test(an_outlier_does_not_coarsen_its_group),
        arena_test(a_few_huge_activations_do_not_drown_the_rest),
        arena_test(large_small_and_zero_activations_stay_finite),
        arena_test(nan_and_infinity_reach_their_own_rows_as_in_exact_products),
        arena_test(projections_of_mixed_formats_share_a_step),
        arena_test(packing_keeps_every_bit),
        arena_test(scratch_grows_with_the_sizes_and_then_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
