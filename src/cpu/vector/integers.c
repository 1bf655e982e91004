/* Elementwise loops over integers and bools. */
#include "cpu/formula.h"
#include "cpu/vector/formulas.h"

#define THREEFRY_LANES VEC_LANES
#include "ops/threefry.h"

#define VECTORS(bits)                                                                              \
    typedef int##bits##_t i##bits __attribute__((vector_size(sizeof(vec))));                       \
    typedef uint##bits##_t u##bits __attribute__((vector_size(sizeof(vec))));
VECTORS(8)
VECTORS(16)
VECTORS(32)
VECTORS(64)

/* Each of these defines an op's loops, and an array `name` of them from i8 to u64. */
#define SIZES(name, sign, expression)                                                              \
    VEC_LOOP(name##_##sign##8, sign##8, expression)                                                \
    VEC_LOOP(name##_##sign##16, sign##16, expression)                                              \
    VEC_LOOP(name##_##sign##32, sign##32, expression)                                              \
    VEC_LOOP(name##_##sign##64, sign##64, expression)
#define BY_SIZE(name, sign)                                                                        \
    name##_##sign##8, name##_##sign##16, name##_##sign##32, name##_##sign##64
#define WRAPPING(name, expression)                                                                 \
    SIZES(name, u, expression)                                                                     \
    static tgi_loop *const name[] = {BY_SIZE(name, u), BY_SIZE(name, u)};
#define ORDERED(name, expression)                                                                  \
    SIZES(name, i, expression)                                                                     \
    SIZES(name, u, expression)                                                                     \
    static tgi_loop *const name[] = {BY_SIZE(name, i), BY_SIZE(name, u)};
#define SIGNED(name, expression)                                                                   \
    SIZES(name, i, expression)                                                                     \
    static tgi_loop *const name[TG_U64 - TG_I8 + 1] = {BY_SIZE(name, i)};

#define MASK(condition) ((__typeof__(a))(condition))
#define CHOOSE(condition, x, y) ((MASK(condition) & (x)) | (~MASK(condition) & (y)))

/* clang-format off */
WRAPPING(negation, -a)
WRAPPING(addition, a + b)
WRAPPING(subtraction, a - b)
WRAPPING(multiplication, a * b)
WRAPPING(equality, (a == b) & 1)
WRAPPING(inequality, (a != b) & 1)
ORDERED(less, (a < b) & 1)
ORDERED(less_equal, (a <= b) & 1)
ORDERED(minimum, CHOOSE(a < b, a, b))
ORDERED(maximum, CHOOSE(b < a, a, b))
SIGNED(rectifier, MASK(a > 0) & a)

#define IS_NEGATIVE MASK(a >> (8 * sizeof a[0] - 1) != 0)
SIZES(magnitude, u, (a ^ IS_NEGATIVE) - IS_NEGATIVE)
static tgi_loop *const magnitude[TG_U64 - TG_I8 + 1] = {BY_SIZE(magnitude, u)};

VEC_LOOP(left_32, u32, MASK(b < 32) & a << (b & 31))
VEC_LOOP(left_64, u64, MASK(b < 64) & a << (b & 63))
VEC_LOOP(right_i32, i32, a >> CHOOSE((u32)b < 32, b, 31))
VEC_LOOP(right_i64, i64, a >> CHOOSE((u64)b < 64, b, 63))
VEC_LOOP(right_u32, u32, MASK(b < 32) & a >> (b & 31))
VEC_LOOP(right_u64, u64, MASK(b < 64) & a >> (b & 63))

VEC_LOOP(not_bits, u32, ~a)
VEC_LOOP(and_bits, u32, a & b)
VEC_LOOP(or_bits, u32, a | b)
VEC_LOOP(xor_bits, u32, a ^ b)
VEC_LOOP(not_bools, u8, (a == 0) & 1)
VEC_LOOP(and_bools, u8, (a != 0) & (b != 0) & 1)
VEC_LOOP(or_bools, u8, ((a | b) != 0) & 1)
VEC_LOOP(xor_bools, u8, ((a == 0) ^ (b == 0)) & 1)

/* Reductions use these. */
VEC_LOOP(add_floats, vec, a + b)
VEC_LOOP(multiply_floats, vec, a * b)
VEC_LOOP(least_float, vec, vec_minimum(a, b))
VEC_LOOP(greatest_float, vec, vec_maximum(a, b))
/* clang-format on */

/* Doubles divide these well enough to truncate. The divisors 0 and -1 would overflow. */
VEC_INLINE u32 quotient_of(i32 a, i32 b) {
    typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));
    const i32 is_unsafe = (i32)((u32)b + 1 < 2), divisor = CHOOSE(is_unsafe, 1, b);
    const i32 truncated = __builtin_convertvector(
        __builtin_convertvector(a, doubles) / __builtin_convertvector(divisor, doubles), i32);
    const i32 is_above = (truncated * divisor != a) & ((a ^ divisor) >> 31);
    return (u32)CHOOSE(is_unsafe, (i32)(-(u32)a) & b, truncated + is_above);
}
VEC_LOOP(quotient_i32, i32, quotient_of(a, b))
VEC_LOOP(remainder_i32, i32, ((u32)a - quotient_of(a, b) * (u32)b) & (u32)(b != 0))

static tgi_loop *const left[TG_U64 - TG_I8 + 1] = {[2] = left_32, left_64, [6] = left_32, left_64};
static tgi_loop *const right[] = {[2] = right_i32, right_i64, [6] = right_u32, right_u64};

static tgi_loop *const *const of_integers[TGI_ELEMENTWISE_COUNT] = {
    [TGI_NEG] = negation,          [TGI_ABS] = magnitude,     [TGI_RELU] = rectifier,
    [TGI_SQUARE] = multiplication, [TGI_ADD] = addition,      [TGI_SUB] = subtraction,
    [TGI_MUL] = multiplication,    [TGI_MINIMUM] = minimum,   [TGI_MAXIMUM] = maximum,
    [TGI_SHIFT_LEFT] = left,       [TGI_SHIFT_RIGHT] = right, [TGI_EQUAL] = equality,
    [TGI_NOT_EQUAL] = inequality,  [TGI_LESS] = less,         [TGI_LESS_EQUAL] = less_equal};

static tgi_loop *find(tgi_elementwise_id op, tg_dtype dtype) {
    static tgi_loop *const logic[][4] = {{not_bits, and_bits, or_bits, xor_bits},
                                         {not_bools, and_bools, or_bools, xor_bools}};
    if (dtype == TG_F64)
        return tgi_loops_of_doubles[op];
    if (dtype == TG_F32)
        return op == TGI_ADD       ? add_floats
               : op == TGI_MUL     ? multiply_floats
               : op == TGI_MINIMUM ? least_float
               : op == TGI_MAXIMUM ? greatest_float
                                   : NULL;
    if (dtype == TG_BOOL && (op == TGI_ADD || op == TGI_MAXIMUM))
        op = TGI_OR;
    if (dtype == TG_BOOL && (op == TGI_MUL || op == TGI_MINIMUM))
        op = TGI_AND;
    if (op >= TGI_NOT && op <= TGI_XOR)
        return logic[dtype == TG_BOOL][op - TGI_NOT];
    if (dtype == TG_I32 && (op == TGI_FLOOR_DIV || op == TGI_MOD))
        return op == TGI_MOD ? remainder_i32 : quotient_i32;
    return tgi_dtype_is_integer(dtype) && of_integers[op] ? of_integers[op][dtype - TG_I8] : NULL;
}

VEC_REDUCER(total_u64, u64, a + b)

VEC_REDUCER(greatest_i32, i32, CHOOSE(b < a, a, b))

static tgi_reducer *find_reducer(tgi_loop *loop) {
    if (loop == tgi_loops_of_doubles[TGI_ADD])
        return tgi_total_of_doubles;
    if (loop == tgi_loops_of_doubles[TGI_MAXIMUM])
        return tgi_greatest_of_doubles;
    return loop == addition_u64 ? total_u64 : loop == maximum_i32 ? greatest_i32 : NULL;
}

const tgi_loops tgi_tuned_loops = {sizeof(vec),    find,           find_reducer,
                                   tgi_tuned_step, tgi_accumulate, threefry};
