// Vector exp, tanh, log and erfc. NaN gives NaN. Errors are relative, in units of the dtype's
// epsilon.
#pragma once

#include "cpu/kernels/vector.h"

namespace fastnn::cpu::FASTNN_BUILD {

constexpr int kFractionBits = kIsFloat ? 23 : 52;
constexpr Int kExponentBias = kIsFloat ? 127 : 1023;
constexpr double kLn2 = 0.693147180559945309417;

// Adding this to a small number rounds it to an integer, which then sits in the low bits.
constexpr Real kRounder = Real(3) * Real(Int(1) << (kFractionBits - 1));

// The sum of `coefficient(i) * x^i` for i below kTerms. Taking the terms in pairs halves the chain
// of dependent operations.
template <int kTerms, class Coefficient>
FASTNN_INLINE Vec polynomial(Vec x, Coefficient) {
  const Vec square = x * x;
  Vec sum = Real(Coefficient{}(kTerms - 1));
  unrolled<kTerms / 2>([&](auto i) FASTNN_LAMBDA {
    constexpr int kPower = 2 * (kTerms / 2 - 1 - decltype(i)::value);
    constexpr Real even = Real(Coefficient{}(kPower)), odd = Real(Coefficient{}(kPower + 1));
    const Vec pair = fma(x, odd, even);
    sum = kPower + 2 == kTerms ? pair : fma(sum, square, pair);
  });
  return sum;
}

// exp(x) = 2^n * (1 + excess), where n is the integer nearest to x / ln 2.
struct Exponential {
  Vec power;  // 2^(n + shift): zero just below the normal exponents, and infinity just above them
  Vec excess;

  FASTNN_INLINE Exponential(Vec x, Int shift) {
    // ln 2 in two parts. The first is short, so that its product with n is exact.
    constexpr Real kHigh = Real(355) / 512, kLow = Real(-2.12194440054690582768e-4);
    const Real rounder = kRounder + Real(kExponentBias + shift);
    const Vec shifted = fma(x, Real(1 / kLn2), rounder);
    const Vec whole = shifted - rounder;
    const Vec r = fma(whole, -kLow, fma(whole, -kHigh, x));
    // Interpolates (exp r - 1 - r) / r^2 at the Chebyshev nodes of |r| <= ln 2 / 2, which leaves
    // the excess right to epsilon / 5.
    const Vec tail = polynomial<kIsFloat ? 5 : 10>(r, [](int i) {
      constexpr double kFloat[] = {0.5, 0.16666576845993977, 0.04166655443768594,
                                   0.008363202971575855, 0.0013926213466332444};
      constexpr double kDouble[] = {0.5000000000000001,     0.16666666666666669,
                                    0.04166666666662399,    0.008333333333330051,
                                    0.0013888888917281794,  0.00019841269863105968,
                                    2.480152119021773e-05,  2.7557268378684192e-06,
                                    2.7620138719733994e-07, 2.5100424157005067e-08};
      return kIsFloat ? kFloat[i] : kDouble[i];
    });
    power = Reals(Bits(shifted.v) << kFractionBits);
    excess = fma(r * r, tail, r);
  }
};

// Error at most 1. Results below 1.5 times the smallest normal number may be 0.
FASTNN_INLINE Vec exp(Vec x) {
  // 2^n itself can overflow where the result does not.
  const Exponential e(
      min(Real((kExponentBias + 2) * kLn2), max(Real((1 - kExponentBias) * kLn2), x)), -1);
  return fma(e.excess, 2, 2) * e.power;
}

// Error at most 3.
FASTNN_INLINE Vec tanh(Vec x) {
  constexpr Real kSaturated = kIsFloat ? 20 : 40;
  const Exponential e(min(kSaturated, max(-kSaturated, x + x)), 0);
  const Vec expm1 = fma(e.power, e.excess, e.power - 1);
  return expm1 / (expm1 + 2);
}

// For positive normal numbers, with error at most 2. Infinity gives NaN.
FASTNN_INLINE Vec log(Vec x) {
  // x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
  const Bits one = Bits(Vec(1).v), root_half = Bits(Vec(Real(0.70710678118654752440)).v);
  const Bits biased = (Bits(x.v) + (one - root_half)) >> kFractionBits;
  const Vec m = Reals(Bits(x.v) + one - (biased << kFractionBits));
  const Vec n = Vec(Reals(biased | Bits(Vec(kRounder).v))) - (kRounder + kExponentBias);
  // log m = 2 atanh s, and |s| < 0.172.
  const Vec s = (m - 1) / (m + 1);
  const Vec tail = polynomial<kIsFloat ? 4 : 10>(s * s, [](int i) { return 2.0 / (2 * i + 3); });
  return fma(n, Real(kLn2), fma(s * s * s, tail, s + s)) + (x - x);
}

// The absolute error is at most 4. The relative error grows with x^2, as the slope of erfc does.
FASTNN_INLINE Vec erfc(Vec x) {
  // For z >= 0, erfc z = t * exp(-z^2) * P(2t - 1), where t = 3 / (3 + z). P interpolates at the
  // Chebyshev nodes, over the z whose result is a normal number, and is right to epsilon / 2.
  const auto coefficient = [](int i) {
    constexpr double kFloat[] = {0.35800230210615336,     0.2944648201801042,
                                 0.19674280592991816,     0.10348887818341207,
                                 0.039842425466268025,    0.008945480788396009,
                                 -0.00040563926892556667, -0.001025856385015136,
                                 -0.00016655864767058752, 0.00011134326761494945};
    constexpr double kDouble[] = {
        0.3580023023627799,      0.29446481772329414,     0.196742785701361,
        0.10348908730023132,     0.0398425870960761,      0.008942411540222676,
        -0.0004041388817418751,  -0.001011353982396467,   -0.0001827698390222262,
        9.225913837194568e-05,   3.5853506915226257e-05,  -1.013201499359582e-05,
        -5.822450571644258e-06,  1.5808509715027269e-06,  9.19637664944641e-07,
        -3.2843011026929344e-07, -1.3349212680502755e-07, 7.197784351162791e-08,
        1.401918249035747e-08,   -1.2341287675014107e-08, -3.9538185318966273e-10,
        9.727176722709614e-10};
    return kIsFloat ? kFloat[i] : kDouble[i];
  };
  const Vec t = Vec(3) / (math::magnitude(x) + 3);
  const Vec tail = t * exp(-x * x) * polynomial<kIsFloat ? 10 : 22>(fma(t, 2, -1), coefficient);
  return select(x < Vec(0), Vec(2) - tail, tail);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
