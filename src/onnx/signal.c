/* Fourier transforms, as products with small matrices, and the windows and mel filters. */
#include "onnx/maths.h"

#include <math.h>

enum {
    MAX_RADIX = 64,
    /* A length with no small factor takes one product up to here, and a convolution beyond. */
    MAX_DIRECT = 256,
    CONVOLUTION_UNIT = 1024,
};

typedef struct complex_var {
    tg_var real, imaginary;
} complex_var;

/* With its parts exchanged before and after, a forward transform is an inverse one. */
static complex_var exchanged(complex_var z) {
    return (complex_var){z.imaginary, z.real};
}

static complex_var multiply_by(tg_var (*product)(tg_var, tg_var), complex_var a, complex_var b) {
    return (complex_var){tg_sub(product(a.real, b.real), product(a.imaginary, b.imaginary)),
                         tg_add(product(a.real, b.imaginary), product(a.imaginary, b.real))};
}

static tg_var as_real(tg_trace *trace, tg_dim size) {
    return tg_cast(tg_dim_to_var(trace, size), TG_F64);
}

/* exp(-2 pi i k / n) for the integers k. */
static complex_var roots(tg_var k, tg_dim n, tg_dtype dtype) {
    const tg_var turns = tg_div(tg_mod(k, tg_dim_to_var(k.trace, n)), as_real(k.trace, n));
    const tg_var angles = tg_mul(turns, tg_number(-2 * M_PI));
    return (complex_var){tg_cast(tg_cos(angles), dtype), tg_cast(tg_sin(angles), dtype)};
}

/* The roots for the products of a row's and a column's index. */
static complex_var root_table(tg_var like, tg_dim rows, tg_dim columns, tg_dim n) {
    const tg_var products = tg_mul(tg_expand_dims(tg_iota(like.trace, TG_I64, rows), 1),
                                   tg_iota(like.trace, TG_I64, columns));
    return roots(products, n, tg_var_dtype(like));
}

static complex_var reshaped(complex_var z, tg_shape shape) {
    return (complex_var){tg_reshape(z.real, shape), tg_reshape(z.imaginary, shape)};
}

/* Takes each of `rows` as a matrix [a, b], and transposes that. */
static complex_var transposed(complex_var z, tg_dim rows, tg_dim a, tg_dim b) {
    z = reshaped(z, TG_SHAPE(rows, a, b));
    return (complex_var){tg_swap_axes(z.real, 1, 2), tg_swap_axes(z.imaginary, 1, 2)};
}

/* The last axis, cut or filled with zeros to `length`. */
static tg_var fitted_part(tg_var x, tg_dim length) {
    const tg_dim kept = tg_dim_min(tg_var_dim(x, -1), length);
    x = tg_narrow(x, -1, tg_dim_of(0), kept);
    return tg_dim_equal(kept, length)
               ? x
               : tg_pad(x, -1, tg_dim_of(0), tg_dim_sub(length, kept), tg_number(0));
}

static complex_var fitted(complex_var z, tg_dim length) {
    return (complex_var){fitted_part(z.real, length), fitted_part(z.imaginary, length)};
}

static complex_var divided(complex_var z, tg_dim n) {
    const tg_var divisor = tg_cast(as_real(z.real.trace, n), tg_var_dtype(z.real));
    return (complex_var){tg_div(z.real, divisor), tg_div(z.imaginary, divisor)};
}

/* A transform of the last axis. */
typedef complex_var transform(complex_var z);

static complex_var transform_directly(complex_var z) {
    const tg_dim n = tg_var_dim(z.real, -1);
    return multiply_by(tg_matmul, z, root_table(z.real, n, n, n));
}

/* Cooley and Tukey's split of the length a * b. */
static complex_var transform_split(complex_var z, tg_dim a, transform *of_a, tg_dim b) {
    const tg_shape shape = tg_var_shape(z.real);
    if (!shape.rank)
        return z;
    const tg_dim rows = tgi_shape_product(&shape, 0, shape.rank - 1);
    z = of_a(transposed(z, rows, a, b));
    z = multiply_by(tg_mul, z, root_table(z.real, b, a, tg_dim_mul(a, b)));
    z = transform_directly(transposed(z, rows, b, a));
    return reshaped(transposed(z, rows, a, b), shape);
}

static transform transform_any;

/* Bluestein's way: a convolution with a chirp, which may have any length of 2n or more. */
static complex_var transform_by_convolution(complex_var z) {
    tg_trace *trace = z.real.trace;
    const tg_dim n = tg_var_dim(z.real, -1);
    const tg_dim twice = tg_dim_add(n, n);
    const tg_dim unit = tg_dim_of(CONVOLUTION_UNIT);
    const tg_dim units = tg_dim_add(tg_dim_div(twice, unit), tg_dim_of(1));
    const tg_dim length = tg_dim_mul(units, unit);
    const tg_var places = tg_iota(trace, TG_I64, length);
    const tg_var distances = tg_minimum(places, tg_sub(tg_dim_to_var(trace, length), places));
    complex_var filter = roots(tg_neg(tg_square(distances)), twice, tg_var_dtype(z.real));
    const complex_var chirp =
        roots(tg_square(tg_iota(trace, TG_I64, n)), twice, tg_var_dtype(z.real));
    filter = transform_split(filter, unit, transform_any, units);
    z = transform_split(fitted(multiply_by(tg_mul, z, chirp), length), unit, transform_any, units);
    z = exchanged(
        transform_split(exchanged(multiply_by(tg_mul, z, filter)), unit, transform_any, units));
    return multiply_by(tg_mul, divided(fitted(z, n), length), chirp);
}

static complex_var transform_any(complex_var z) {
    const tg_dim n = tg_var_dim(z.real, -1);
    if (!tg_dim_is_known(n))
        return transform_by_convolution(z);
    for (int64_t radix = MAX_RADIX; n.value > MAX_RADIX && radix > 1; radix--)
        if (n.value % radix == 0 && n.value / radix > radix / 2)
            return transform_split(z, tg_dim_of(n.value / radix), transform_any, tg_dim_of(radix));
    return n.value <= MAX_DIRECT ? transform_directly(z) : transform_by_convolution(z);
}

/* From a last axis of one real part, or of a real and an imaginary one. */
static complex_var from_parts(const tgi_onnx_call *call, tg_var x) {
    const tg_dim parts = tg_var_dim(x, -1);
    if (!tgi_dim_is(parts, 1) && !tgi_guard_equal(call->trace, parts, tg_dim_of(2)))
        tgi_onnx_fail(call, "the last axis must have size 1 or 2");
    const tg_var real = tg_index(tgi_onnx_widen(x), -1, 0);
    return (complex_var){real, tgi_dim_is(parts, 1)
                                   ? tg_full(call->trace, tg_var_dtype(real), tg_var_shape(real), 0)
                                   : tg_index(tgi_onnx_widen(x), -1, 1)};
}

static tg_var to_parts(complex_var z) {
    return tg_stack((const tg_var[]){z.real, z.imaginary}, 2, -1);
}

static tg_dim one_side(tg_dim n) {
    return tg_dim_add(tg_dim_div(n, tg_dim_of(2)), tg_dim_of(1));
}

static complex_var transform_back(complex_var z, tg_dim n) {
    return divided(exchanged(transform_any(exchanged(fitted(z, n)))), n);
}

/* Each frequency that has a mirror image counts for both. */
static tg_var real_signal(complex_var z, tg_dim n) {
    tg_trace *trace = z.real.trace;
    z = fitted(z, one_side(n));
    const tg_var k = tg_iota(trace, TG_I64, one_side(n));
    const tg_var is_own_image =
        tg_equal(tg_mod(tg_add(k, k), tg_dim_to_var(trace, n)), tg_number(0));
    z = (complex_var){tg_where(is_own_image, z.real, tg_add(z.real, z.real)),
                      tg_where(is_own_image, tg_number(0), tg_add(z.imaginary, z.imaginary))};
    return tg_expand_dims(transform_back(z, n).real, -1);
}

static tg_var spectrum(complex_var z, tg_dim n, bool is_one_sided) {
    z = transform_any(fitted(z, n));
    return to_parts(is_one_sided ? fitted(z, one_side(n)) : z);
}

static tg_dim positive_size(const tgi_onnx_call *call, const char *role, tg_var operand,
                            tg_dim fallback) {
    const tg_dim size = tg_is_none(operand) ? fallback : tgi_onnx_size(call, operand);
    if (!tgi_guard_at_most(call->trace, tg_dim_of(1), size))
        tgi_onnx_fail(call, "%s must be positive", role);
    return size;
}

static int signal_axis(const tgi_onnx_call *call) {
    const int rank = tg_var_rank(call->inputs[0]);
    const tgi_onnx_integers given = tgi_onnx_integer_setting(call, "axis", 2);
    const int axis = tgi_onnx_axis(call,
                                   given.count        ? given.items[0]
                                   : call->opset < 20 ? 1
                                                      : -2,
                                   rank);
    if (given.count > 1 || axis == rank - 1)
        tgi_onnx_fail(call, "the axis must be one of those before the last");
    return axis;
}

static void lower_dft(const tgi_onnx_call *call) {
    const int axis = signal_axis(call);
    const bool is_inverse = tgi_onnx_integer(call, "inverse", 0);
    const bool is_one_sided = tgi_onnx_integer(call, "onesided", 0);
    const complex_var z = from_parts(call, tg_swap_axes(call->inputs[0], axis, -2));
    tg_dim n = tg_var_dim(z.real, -1);
    if (is_inverse && is_one_sided)
        n = tg_dim_sub(tg_dim_add(n, n), tg_dim_of(2));
    n = positive_size(call, "the length", tgi_onnx_input(call, 1), n);
    if (!tgi_onnx_ok(call))
        return;
    const tg_var y = !is_inverse    ? spectrum(z, n, is_one_sided)
                     : is_one_sided ? real_signal(z, n)
                                    : to_parts(transform_back(z, n));
    tgi_onnx_give(call, tg_swap_axes(y, axis, -2));
}

static void lower_stft(const tgi_onnx_call *call) {
    tg_trace *trace = call->trace;
    tg_var signal = call->inputs[0];
    const tg_var window = tgi_onnx_input(call, 2);
    if (!tgi_onnx_check_rank(call, "the signal", signal, 2, 3) ||
        (!tg_is_none(window) && !tgi_onnx_check_rank(call, "the window", window, 1, 1)))
        return;
    /* PyTorch leaves out the axis of parts. */
    if (tg_var_rank(signal) == 2)
        signal = tg_expand_dims(signal, 2);
    const tg_dim length = tg_var_dim(signal, 1);
    const tg_dim step = positive_size(call, "frame_step", call->inputs[1], tg_dim_of(0));
    tg_dim n = positive_size(call, "the frame's length", tgi_onnx_input(call, 3),
                             tg_is_none(window) ? length : tg_var_dim(window, 0));
    if (!tg_is_none(window) && !tgi_unify(trace, &n, tg_var_dim(window, 0)))
        tgi_onnx_fail(call, "the window is not as long as a frame");
    if (!tgi_guard_at_most(trace, n, length))
        tgi_onnx_fail(call, "a frame is longer than the signal");
    if (!tgi_onnx_ok(call))
        return;
    const tg_dim frames = tg_dim_add(tg_dim_div(tg_dim_sub(length, n), step), tg_dim_of(1));
    const tg_var starts = tg_mul(tg_iota(trace, TG_I64, frames), tg_dim_to_var(trace, step));
    tg_var x = tg_take(tgi_onnx_widen(signal),
                       tg_add(tg_expand_dims(starts, 1), tg_iota(trace, TG_I64, n)), 1);
    if (!tg_is_none(window))
        x = tg_mul(x, tg_expand_dims(window, 1));
    tgi_onnx_give(call, spectrum(from_parts(call, x), n, tgi_onnx_integer(call, "onesided", 1)));
}

static void give_output_type(const tgi_onnx_call *call, tg_var y) {
    call->outputs[0] = tg_cast(y, tgi_onnx_dtype_attribute(call, "output_datatype", TG_F32));
}

enum { BLACKMAN, HAMMING, HANN };

static void lower_window(const tgi_onnx_call *call) {
    static const double terms[][3] = {
        [BLACKMAN] = {0.42, 0.5, 0.08}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [HANN] = {0.5, 0.5}};
    double c[3];
    memcpy(c, terms[call->variant], sizeof c);
    if (call->variant == HAMMING && call->opset >= 29) {
        c[0] = tgi_onnx_real(call, "alpha", 0.54);
        c[1] = tgi_onnx_real(call, "beta", 0.46);
    }
    const tg_dim size = tgi_onnx_size(call, call->inputs[0]);
    const tg_dim period = tg_dim_sub(size, tg_dim_of(!tgi_onnx_integer(call, "periodic", 1)));
    const tg_var k = tg_iota(call->trace, TG_I64, size);
    const tg_var first = tgi_onnx_scaled(roots(k, period, TG_F64).real, c[1]);
    const tg_var second = tgi_onnx_scaled(roots(tg_add(k, k), period, TG_F64).real, c[2]);
    give_output_type(call, tg_add(tg_sub(tg_number(c[0]), first), second));
}

static tg_var real_input(const tgi_onnx_call *call, int input) {
    return tg_cast(tg_reshape(call->inputs[input], TG_SCALAR), TG_F64);
}

/* The factor of the mel scale cancels, since the edges are only spaced evenly on it. */
static void lower_mel_weights(const tgi_onnx_call *call) {
    enum { BANDS, LENGTH, SAMPLE_RATE, LOWEST, HIGHEST };
    tg_trace *trace = call->trace;
    const tg_var corner = tg_number(700);
    const tg_dim bands = tgi_onnx_size(call, call->inputs[BANDS]);
    const tg_dim length = tgi_onnx_size(call, call->inputs[LENGTH]);
    const tg_dim count = tg_dim_add(bands, tg_dim_of(2));
    const tg_var lowest = tg_log1p(tg_div(real_input(call, LOWEST), corner));
    const tg_var highest = tg_log1p(tg_div(real_input(call, HIGHEST), corner));
    const tg_var step = tg_div(tg_sub(highest, lowest), as_real(trace, count));
    const tg_var mels = tg_add(tg_mul(tg_iota(trace, TG_F64, count), step), lowest);
    const tg_var scaled =
        tg_mul(tg_mul(tg_expm1(mels), corner), as_real(trace, tg_dim_add(length, tg_dim_of(1))));
    const tg_var edges = tg_floor(tg_div(scaled, real_input(call, SAMPLE_RATE)));
    const tg_var left = tg_narrow(edges, 0, tg_dim_of(0), bands);
    const tg_var centre = tg_narrow(edges, 0, tg_dim_of(1), bands);
    const tg_var right = tg_narrow(edges, 0, tg_dim_of(2), bands);
    const tg_var bins = tg_expand_dims(tg_iota(trace, TG_F64, one_side(length)), 1);
    const tg_var reach =
        tg_where(tg_less(bins, centre), tg_sub(centre, left), tg_sub(right, centre));
    const tg_var fall = tg_div(tg_abs(tg_sub(bins, centre)), tg_maximum(reach, tg_number(1)));
    give_output_type(call, tg_relu(tg_sub(tg_number(1), fall)));
}

TGI_ONNX_FAMILY(tgi_onnx_signal) = {
    {"BlackmanWindow", lower_window, 1, BLACKMAN},
    {"DFT", lower_dft, 1, 0},
    {"HammingWindow", lower_window, 1, HAMMING},
    {"HannWindow", lower_window, 1, HANN},
    {"MelWeightMatrix", lower_mel_weights, 5, 0},
    {"STFT", lower_stft, 2, 0},
    {0},
};
