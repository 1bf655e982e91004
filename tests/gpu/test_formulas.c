/* Generated kernels. Compiling one is slow, so each holds many ops, and a mask picks among them. */
#include "gpu/harness.h"

#include "compile/backend.h"
#include "ops/formulas.h"

#include <float.h>

enum { SELECTORS = 3, CHOICES = 1 << SELECTORS, FIRST_SELECTOR = 2 };

static const double reals[] = {0,       -0.0,  1,     -1,   0.5,    -0.5, 1.5,      -2.5,
                               3,       7,     -9.25, 88.7, -88.7,  -103, 200.5,    FLT_MIN,
                               8388609, 65520, 65504, 1e-7, -1e-20, NAN,  INFINITY, -INFINITY};
static const int64_t integers[] = {
    0,  1,   -1,   2,   -2,        3,         -7,         8,         31,        63,
    64, 127, -128, 255, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN, 123456789};

static tg_view converted(tg_arena *arena, tg_view from, tg_dtype dtype) {
    const tg_view to =
        random_view(arena, &(uint64_t){0}, tg_view_of(NULL, dtype, from.rank, from.shape));
    assert_true(tg_view_copy(to, from, NULL));
    return to;
}

/* Inputs from FIRST_SELECTOR on hold the bits of a number that counts along the first axis. */
static void add_selectors(kernel_case *test) {
    static const bool bits[SELECTORS][CHOICES] = {
        {0, 1, 0, 1, 0, 1, 0, 1}, {0, 0, 1, 1, 0, 0, 1, 1}, {0, 0, 0, 0, 1, 1, 1, 1}};
    for (int i = 0; i < SELECTORS; i++)
        test->inputs[FIRST_SELECTOR + i] = TG_VIEW(bits[i], TG_BOOL, CHOICES, 1, 1);
}

static tg_var select_among(tg_var *choices, int count, const tg_var *inputs) {
    for (int bit = 0; count > 1; bit++, count = (count + 1) / 2)
        for (int i = 0; i < count; i += 2)
            choices[i / 2] =
                i + 1 < count ? tg_where(inputs[FIRST_SELECTOR + bit], choices[i + 1], choices[i])
                              : choices[i];
    return choices[0];
}

/* Ops fuse only if they have one shape. */
static tg_var widened(const tg_var *inputs, int index) {
    const tg_dim count = tg_var_dim(inputs[0], 0);
    return tg_broadcast(inputs[index], TG_SHAPE(CHOICES, count, tg_var_dim(inputs[1], 0)));
}

static void build_every_op(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)context;
    const tg_dtype dtype = tg_var_dtype(inputs[0]);
    const unsigned needed = tg_dtype_is_float(dtype) ? TGI_TAKES_FLOATS
                            : dtype == TG_BOOL       ? TGI_TAKES_BOOLS
                                                     : TGI_TAKES_INTEGERS;
    const tg_var operands[] = {widened(inputs, 0), widened(inputs, 1)};
    tg_var choices[CHOICES];
    int count = 0;
    for (tgi_elementwise_id id = TGI_WHERE + 1; id < TGI_ELEMENTWISE_COUNT; id++) {
        const tg_op *op = tgi_elementwise_op(id);
        if (tgi_elementwise_traits(id) & needed) {
            tg_apply(trace, op, NULL, operands, op->min_inputs, &choices[count], 1);
            choices[count] = tg_cast(choices[count], dtype);
            count++;
        }
        if (count == CHOICES || (count && id + 1 == TGI_ELEMENTWISE_COUNT)) {
            *outputs++ = select_among(choices, count, inputs);
            count = 0;
        }
    }
}

static void check_every_op(tg_arena *arena, tg_dtype dtype) {
    /* One rounding for the 16-bit floats. Vendors' maths functions are right to a few ulps. */
    static const double tolerances[] = {
        [TG_F16] = 0x1p-10, [TG_BF16] = 0x1p-7, [TG_F32] = 1e-6, [TG_F64] = 1e-14};
    const tg_view values =
        converted(arena,
                  tg_dtype_is_float(dtype) ? TG_VIEW(reals, TG_F64, COUNT(reals))
                                           : TG_VIEW(integers, TG_I64, COUNT(integers)),
                  dtype);
    kernel_case test = {build_every_op,
                        NULL,
                        {TG_VIEW(values.data, dtype, values.shape[0], 1), values},
                        "map",
                        tolerances[dtype]};
    add_selectors(&test);
    assert_gpu_matches(arena, &test);
}

static void every_op_matches_on_every_dtype(void **state) {
    for (tg_dtype dtype = TG_BOOL; dtype <= widest_dtype(); dtype++)
        check_every_op(*state, dtype);
}

/* Each result is then cast to a dtype that holds it exactly. */
static void build_casts(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    (void)trace, (void)context;
    tg_var wholes[CHOICES], fractions[CHOICES];
    int whole_count = 0, fraction_count = 0;
    for (tg_dtype dtype = TG_BOOL; dtype <= widest_dtype(); dtype++) {
        const tg_var cast = tg_cast(widened(inputs, 0), dtype);
        if (tg_dtype_is_float(dtype) || dtype == TG_BOOL)
            fractions[fraction_count++] = tg_cast(cast, widest_dtype());
        else
            wholes[whole_count++] = tg_cast(cast, TG_I64);
    }
    outputs[0] = select_among(fractions, fraction_count, inputs);
    outputs[1] = select_among(wholes, whole_count, inputs);
}

static void casts_saturate_and_round_once(void **state) {
    /* The last of each list are just past a tie of f16 or bf16, by less than f32 can hold. */
    static const double edges[] = {NAN,
                                   INFINITY,
                                   -INFINITY,
                                   -0.0,
                                   0.9,
                                   -0.9,
                                   127.5,
                                   -129,
                                   65519.9,
                                   65520,
                                   0x1p31,
                                   -0x1p31 - 1,
                                   0x1p32,
                                   0x1p63,
                                   -0x1p63,
                                   0x1p64,
                                   3e-8,
                                   1e300,
                                   1 + 0x1p-11 + 0x1p-40,
                                   -1 - 0x1p-8 - 0x1p-40};
    static const int64_t wide[] = {0,         -1,        2049,       16777217,
                                   INT64_MIN, INT64_MAX, 0x40400001, -0x4040000000000001};
    for (tg_dtype dtype = TG_BOOL; dtype <= widest_dtype(); dtype++) {
        const tg_view x = tg_dtype_is_float(dtype) ? TG_VIEW(edges, TG_F64, COUNT(edges), 1)
                                                   : TG_VIEW(wide, TG_I64, COUNT(wide), 1);
        kernel_case test = {
            build_casts, NULL, {converted(*state, x, dtype), TG_VIEW(wide, TG_I64, 1)}, "map"};
        add_selectors(&test);
        assert_gpu_matches(*state, &test);
    }
}

static void build_layouts(tg_trace *trace, const tg_var *inputs, const void *context,
                          tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], reversed = tg_transpose(x, TG_ALL_AXES);
    const tg_var product = tg_mul(tg_flip(x, -1), tg_slice(x, 1, 0, 1, 1));
    outputs[0] = tg_sub(tg_cast(product, TG_BF16), inputs[1]);
    outputs[1] = tg_concat((tg_var[]){reversed, tg_slice(reversed, 1, -1, TG_END, -2)}, 2, 1);
}

static void any_strides_work_up_to_the_highest_rank(void **state) {
    const tg_view infos[] = {TG_VIEW(NULL, TG_F16, 3, 17, 33), TG_VIEW(NULL, TG_F16, 2, 70001),
                             TG_VIEW(NULL, TG_F16, 2, 3, 2, 3, 2, 3, 2, 5)};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(infos); i++) {
        const tg_view row = TG_VIEW(NULL, TG_BF16, infos[i].shape[infos[i].rank - 1]);
        const kernel_case test = {
            build_layouts,
            NULL,
            {random_view(*state, &seed, infos[i]), random_view(*state, &seed, row)}};
        assert_gpu_matches(*state, &test);
    }
}

static void build_huge(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var square = tg_add(tg_expand_dims(inputs[0], 1), inputs[0]);
    outputs[0] = tg_argmax(tg_reshape(square, TG_SHAPE(-1)), 0);
    outputs[1] = tg_index(square, 0, -1);
}

static void more_than_four_billion_elements_work(void **state) {
    enum { SIDE = 66000 };
    if (strncmp(gpu_name, "cuda", 4) != 0) {
        print_message("This takes 5 GB, so it runs only on CUDA.\n");
        skip();
    }
    const tg_view x = random_view(*state, &(uint64_t){2}, TG_VIEW(NULL, TG_U8, SIDE));
    uint8_t *values = x.data;
    values[SIDE - 2] = 120;
    const case_outputs outputs = run_on_gpu(*state, (&(kernel_case){build_huge, NULL, {x}}));
    assert_values(outputs.views[0], 0, (double)(SIDE - 2) * SIDE + SIDE - 2);
    for (int i = 0; i < SIDE; i++)
        assert_true(tg_view_get(outputs.views[1], i) == values[SIDE - 1] + values[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_op_matches_on_every_dtype),
        arena_test(casts_saturate_and_round_once),
        arena_test(any_strides_work_up_to_the_highest_rank),
        arena_test(more_than_four_billion_elements_work),
    };
    return run_gpu_tests(tests);
}
