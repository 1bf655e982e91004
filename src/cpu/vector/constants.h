/*
 * What math.h needs to know of floats or of doubles. The polynomials are minimax or Chebyshev fits
 * over the ranges named, from the highest power down.
 *
 *   EXP_TERMS      (e^r - 1 - r) / r^2                for |r| <= ln(2) / 2
 *   LOG_TERMS      (2 atanh(s) - 2s) / s^3, in s^2    for |s| <= 3 - sqrt(8)
 *   SINE_TERMS     (sin(r) - r) / r^3, in r^2         for |r| <= pi / 4
 *   COSINE_TERMS   (cos(r) - 1) / r^2, in r^2         likewise
 *   ATAN_TERMS     (atan(t) - t) / t^3, in t^2        for |t| <= 1
 *   ERF_TERMS      erf(x) / x - 1, in x^2             for |x| <= 1
 *   TAIL_TERMS     Q(a) e^(a^2 / 2) / t, in t - TAIL_CENTRE, until Q(a) underflows. Q is the normal
 *                  distribution's tail, and t = 1 / (1 + a TAIL_SLOPE).
 *
 * Adding VEC_ROUNDER rounds to an integer, which is then the low bits of the sum. VEC_LN2_HIGH is
 * short, so that its product with an exponent is exact.
 */
#ifndef TGI_CPU_VECTOR_CONSTANTS_H
#define TGI_CPU_VECTOR_CONSTANTS_H

#if defined(VEC_OF_DOUBLES)

#define VEC_FRACTION_BITS 52
#define VEC_EXPONENT_BIAS 1023
#define VEC_SMALLEST_NORMAL 0x1p-1022
#define VEC_ROUNDER 0x1.8p52
#define VEC_LN2_HIGH 0x1.62e42fefa38p-1
#define VEC_LN2_LOW 5.497923018708371e-14
#define EXP_UNDERFLOW (-746)
#define EXP_OVERFLOW 710
#define TAIL_SLOPE 0.25
#define TAIL_CENTRE 0.5

#define EXP_TERMS                                                                                  \
    2.09147553258932e-09, 2.5105312729622103e-08, 2.755727347871858e-07, 2.755725517000089e-06,    \
        2.480158732567746e-05, 0.0001984126987500228, 0.0013888888888883711, 0.008333333333326084, \
        0.04166666666666667, 0.1666666666666667, 0.5
#define LOG_TERMS                                                                                  \
    0.13086626147840102, 0.13268773138656886, 0.15386239702814658, 0.18181795640132906,            \
        0.22222222391713917, 0.28571428570803614, 0.4000000000000088, 0.6666666666666666
#define SINE_TERMS                                                                                 \
    1.5917988979397435e-10, -2.5051129896450185e-08, 2.7557316093198404e-06,                       \
        -0.00019841269836740532, 0.008333333333330936, -0.16666666666666666
#define COSINE_TERMS                                                                               \
    -1.1382544645349108e-11, 2.087614504941318e-09, -2.755731726587808e-07, 2.48015872987544e-05,  \
        -0.0013888888888887389, 0.041666666666666664, -0.5
#define ATAN_TERMS                                                                                 \
    1.806195461861215e-05, -0.00019996189377901382, 0.0010496035084968515, -0.0034958859739163094, \
        0.008368931178450162, -0.015535152475414177, 0.023696731580048622, -0.031277189066996385,  \
        0.03749486812535247, -0.04260356632601652, 0.04737749579527779, -0.052579733342841106,     \
        0.05881506877793656, -0.06666564699289104, 0.07692298971033217, -0.09090908590891934,      \
        0.11111111093490827, -0.14285714285384132, 0.1999999999999753, -0.3333333333333333
#define ERF_TERMS                                                                                  \
    -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,                       \
        1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,                    \
        -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777, 0.11283791670945006,  \
        -0.37612638903183543, 0.12837916709551256
#define TAIL_TERMS                                                                                 \
    -0.0011521926588516777, 0.003087661159319877, -0.0009536561958983414, -0.00494692518758364,    \
        0.004702232270523042, 0.004348902024750654, -0.008281420940963517, -0.002571232191159359,  \
        0.012112650405959201, 0.0007338142534807293, -0.01799307711607577, -0.000488554912131091,  \
        0.02958009900761498, 0.008534039262542729, -0.052186188978941526, -0.05567507799056408,    \
        0.06032151170484696, 0.2415862995655013, 0.3730437159195472, 0.3871374007422045,           \
        0.3039483209859455, 0.18882128260393788

#else

#define VEC_FRACTION_BITS 23
#define VEC_EXPONENT_BIAS 127
#define VEC_SMALLEST_NORMAL 0x1p-126F
#define VEC_ROUNDER 0x1.8p23F
#define VEC_LN2_HIGH 0x1.62e4p-1F
#define VEC_LN2_LOW 1.42860677e-6F
#define EXP_UNDERFLOW (-104.5F)
#define EXP_OVERFLOW 89
#define TAIL_SLOPE 0.3F
#define TAIL_CENTRE 0

#define EXP_TERMS 0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F, 0.49999994F
#define LOG_TERMS 0.233304672F, 0.285508208F, 0.400001218F, 0.666666666F
#define SINE_TERMS -0.000195168061F, 0.00833217427F, -0.166666552F
#define COSINE_TERMS 2.44378989e-05F, -0.0013887363F, 0.0416666456F, -0.5F
#define ATAN_TERMS                                                                                 \
    -0.00238699732F, 0.0135077714F, -0.035871539F, 0.0625016944F, -0.0865688043F, 0.110337641F,    \
        -0.142785687F, 0.199997393F, -0.333333317F
#define ERF_TERMS                                                                                  \
    7.88912294e-05F, -0.000802084222F, 0.00518953567F, -0.0268544443F, 0.112836003F, -0.37612626F, \
        0.128379166F
#define TAIL_TERMS                                                                                 \
    0.0354237221F, -0.156158388F, 0.204556704F, -0.0520339459F, 0.127691746F, 0.100175954F,        \
        0.120712139F, 0.119632006F

#endif

#endif
