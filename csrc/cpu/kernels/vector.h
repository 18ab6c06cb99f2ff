// The vector type of this build. Every intrinsic that the kernels use is in this file.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "math/scalar.h"

#ifdef __x86_64__
#pragma GCC diagnostic push
#ifndef __clang__  // GCC 12 warns about the undefined lanes in its own AVX-512 header
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <arm_neon.h>
#endif

// For lambdas in inner loops.
#define FASTNN_LAMBDA __attribute__((always_inline))

namespace fastnn::cpu::FASTNN_BUILD {

using Real = FASTNN_REAL;
constexpr bool kIsFloat = sizeof(Real) == 4;
using Int = std::conditional_t<kIsFloat, std::int32_t, std::int64_t>;

// FASTNN_INTRINSIC(name) is the intrinsic of that name for this build's width and dtype.
#define FASTNN_PASTE(a, b, c) a##b##c
#define FASTNN_JOIN(a, b, c) FASTNN_PASTE(a, b, c)
#define FASTNN_INTRINSIC(name) FASTNN_JOIN(FASTNN_PREFIX, name, FASTNN_JOIN(FASTNN_, FASTNN_REAL, ))
#ifdef __x86_64__
#define FASTNN_float _ps
#define FASTNN_double _pd
#else
#define FASTNN_float q_f32
#define FASTNN_double q_f64
#endif

#if defined(__AVX512F__)
#define FASTNN_PREFIX _mm512_
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
#define FASTNN_PREFIX _mm256_
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__x86_64__)
#define FASTNN_PREFIX _mm_
constexpr int kVectorBytes = 16, kRegisters = 16;
#else
#define FASTNN_PREFIX v
constexpr int kVectorBytes = 16, kRegisters = 32;
#endif

constexpr int kLanes = kVectorBytes / sizeof(Real);
constexpr int kLineLength = 64 / sizeof(Real);  // the numbers in a cache line

typedef Real Reals __attribute__((vector_size(kVectorBytes)));
typedef Real UnalignedReals __attribute__((vector_size(kVectorBytes), aligned(sizeof(Real))));
typedef Int Ints __attribute__((vector_size(kVectorBytes)));
typedef std::make_unsigned_t<Int> Bits __attribute__((vector_size(kVectorBytes)));

// A class, so that the formulas in math/ find the functions below and `Vec(1)` fills every lane.
struct Vec {
  Reals v;

  Vec() = default;
  FASTNN_INLINE Vec(Reals lanes) : v(lanes) {}
  FASTNN_INLINE Vec(Real value) : v(value - Reals{}) {}

  friend FASTNN_INLINE Vec operator+(Vec a, Vec b) { return a.v + b.v; }
  friend FASTNN_INLINE Vec operator-(Vec a, Vec b) { return a.v - b.v; }
  friend FASTNN_INLINE Vec operator*(Vec a, Vec b) { return a.v * b.v; }
  friend FASTNN_INLINE Vec operator/(Vec a, Vec b) { return a.v / b.v; }
  friend FASTNN_INLINE Vec operator-(Vec a) { return -a.v; }
  friend FASTNN_INLINE auto operator<(Vec a, Vec b) { return a.v < b.v; }
  friend FASTNN_INLINE auto operator>(Vec a, Vec b) { return a.v > b.v; }
  friend FASTNN_INLINE auto operator>=(Vec a, Vec b) { return a.v >= b.v; }
  friend FASTNN_INLINE auto operator==(Vec a, Vec b) { return a.v == b.v; }
};

using Mask = decltype(Reals{} < Reals{});

FASTNN_INLINE Vec select(Mask mask, Vec yes, Vec no) { return mask ? yes.v : no.v; }
FASTNN_INLINE Vec sqrt(Vec x) { return Reals(FASTNN_INTRINSIC(sqrt)(x.v)); }

// These two give NaN where `x` is NaN.
FASTNN_INLINE Vec max(Vec bound, Vec x) { return Reals(FASTNN_INTRINSIC(max)(bound.v, x.v)); }
FASTNN_INLINE Vec min(Vec bound, Vec x) { return Reals(FASTNN_INTRINSIC(min)(bound.v, x.v)); }

// a * b + c, rounded once except on baseline x86-64.
FASTNN_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__FMA__)
  return Reals(FASTNN_INTRINSIC(fmadd)(a.v, b.v, c.v));
#elif defined(__x86_64__)
  return a * b + c;
#else
  return Reals(FASTNN_INTRINSIC(fma)(c.v, a.v, b.v));
#endif
}

using LaneNumbers = std::make_integer_sequence<int, kLanes>;

template <int... kLane>
FASTNN_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}
FASTNN_INLINE Ints lane_numbers() { return lane_numbers(LaneNumbers{}); }

// Whole and Part have the same members, so one loop body serves a row's vectors and its tail.
struct Whole {
  FASTNN_INLINE Vec load(const Real* p) const {
    return *reinterpret_cast<const UnalignedReals*>(p);
  }
  FASTNN_INLINE void store(Real* p, Vec x) const { *reinterpret_cast<UnalignedReals*>(p) = x.v; }
  FASTNN_INLINE Vec keep(Vec x, Vec) const { return x; }
};

// The first `count` lanes. A load gives zero in the others, and neither touches their memory.
struct Part {
  int count;

  FASTNN_INLINE Vec keep(Vec x, Vec others) const { return select(mask(), x, others); }
#if defined(__AVX512F__)
  FASTNN_INLINE Vec load(const Real* p) const {
    return Reals(FASTNN_INTRINSIC(maskz_loadu)((1u << count) - 1, p));
  }
  FASTNN_INLINE void store(Real* p, Vec x) const {
    FASTNN_INTRINSIC(mask_storeu)(p, (1u << count) - 1, x.v);
  }
#elif defined(__AVX2__)
  FASTNN_INLINE Vec load(const Real* p) const {
    return Reals(FASTNN_INTRINSIC(maskload)(p, __m256i(mask())));
  }
  FASTNN_INLINE void store(Real* p, Vec x) const {
    FASTNN_INTRINSIC(maskstore)(p, __m256i(mask()), x.v);
  }
#else
  FASTNN_INLINE Vec load(const Real* p) const {
    Reals x{};
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = lane < count ? p[lane] : 0;
    return x;
  }
  FASTNN_INLINE void store(Real* p, Vec x) const {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) p[lane] = x.v[lane];
    }
  }
#endif

 private:
  FASTNN_INLINE Mask mask() const { return lane_numbers() < Int(count); }
};

FASTNN_INLINE Vec load(const Real* p) { return Whole{}.load(p); }
FASTNN_INLINE void store(Real* p, Vec x) { Whole{}.store(p, x); }

// Calls `body(offset, lanes)` over `count` numbers, where `lanes` is a Whole or a last Part.
template <class Body>
FASTNN_INLINE void each_vector(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole{});
  if (i < count) body(i, Part{int(count - i)});
}

// Calls `body(i)` for each i below kCount, unrolled, so that arrays indexed by i stay in registers.
template <int kCount, class Body>
FASTNN_INLINE void unrolled(const Body& body) {
  [&]<int... kI>(std::integer_sequence<int, kI...>) FASTNN_LAMBDA {
    (body(std::integral_constant<int, kI>{}), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

// Hides where a pointer or an offset came from. GCC would otherwise work out every address of an
// unrolled block ahead of its loop, and spill them all.
template <class T>
FASTNN_INLINE T opaque(T place) {
  asm volatile("" : "+r"(place));
  return place;
}

// GCC would rather load `x` again in each instruction that uses it.
FASTNN_INLINE Vec in_register(Vec x) {
#ifdef __x86_64__
  asm("" : "+v"(x.v));
#endif
  return x;
}

// Picks lanes from `a`, numbered from 0, and `b`, numbered from kLanes.
template <int... kSource, class Lanes>
FASTNN_INLINE Lanes shuffle(Lanes a, Lanes b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kSource...);
#else
  return __builtin_shuffle(a, b, Ints{kSource...});
#endif
}

// The same, where `source(lane)` gives each lane's number.
template <class Source>
FASTNN_INLINE Vec pick(Vec a, Vec b, Source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>)
             FASTNN_LAMBDA { return shuffle<Source{}(kLane)...>(a.v, b.v); }(LaneNumbers{});
}

// Shuffles are cheapest within 16 bytes, or of whole such blocks.
constexpr int kBlockLanes = 16 / sizeof(Real);

// Deals the even units of `a` and then of `b` to `a`, and the odd ones to `b`. Below kBlockLanes,
// a unit is a lane and each block is dealt alone; from there on, a unit is a block. Doing so for
// each power of two transposes a square, and adding the pair each time sums lanes.
template <int kRun, class Lanes>
FASTNN_INLINE void trade(Lanes& a, Lanes& b) {
  constexpr int kUnit = kRun < kBlockLanes ? 1 : kBlockLanes;
  constexpr int kGroup = kRun < kBlockLanes ? kBlockLanes : kLanes;
  constexpr auto even = [](int lane) {
    const int source = lane % kGroup / kUnit * 2 * kUnit + lane % kUnit;
    return lane / kGroup * kGroup + source % kGroup + source / kGroup * kLanes;
  };
  [&]<int... kLane>(std::integer_sequence<int, kLane...>) FASTNN_LAMBDA {
    const Lanes evens = shuffle<even(kLane)...>(a, b);
    b = shuffle<(even(kLane) + kUnit)...>(a, b);
    a = evens;
  }(LaneNumbers{});
}

template <int kRun = 1>
FASTNN_INLINE void transpose(Vec (&rows)[kLanes]) {
  if constexpr (kRun < kLanes) {
    unrolled<kLanes>([&](auto i) FASTNN_LAMBDA {
      if constexpr (!(i & kRun)) trade<kRun>(rows[i].v, rows[i + kRun].v);
    });
    transpose<2 * kRun>(rows);
  }
}

// Lane i of the result combines the lanes of `x[i]`, in the same order for any kCount.
// It overwrites `x`.
template <int kCount, int kRun = 1, class Lanes, class Combine>
FASTNN_INLINE Lanes fold_each(Lanes* x, const Combine& combine) {
  if constexpr (kRun < kLanes) {
    unrolled<(kCount + 1) / 2>([&](auto i) FASTNN_LAMBDA {
      Lanes a = x[2 * i], b = x[least(2 * i + 1, kCount - 1)];
      trade<kRun>(a, b);
      x[i] = combine(a, b);
    });
    return fold_each<(kCount + 1) / 2, 2 * kRun>(x, combine);
  } else {
    return x[0];
  }
}

constexpr auto kAdd = [](Reals a, Reals b) FASTNN_LAMBDA { return a + b; };

FASTNN_INLINE Real sum_lanes(Vec x) { return fold_each<1>(&x.v, kAdd)[0]; }

// One bit for each lane, set where it is not zero.
FASTNN_INLINE unsigned non_zero_lanes(Vec x) {
#if defined(__AVX512F__)
  return FASTNN_JOIN(FASTNN_INTRINSIC(cmp), _mask, )(x.v, Reals{}, _CMP_NEQ_UQ);
#elif defined(__x86_64__)
  return FASTNN_INTRINSIC(movemask)(Reals(x.v != Reals{}));
#else
  Ints bits = (x.v != Reals{}) & ((Ints{} + 1) << lane_numbers());
  return unsigned(fold_each<1>(&bits, [](Ints a, Ints b) FASTNN_LAMBDA { return a | b; })[0]);
#endif
}

// Writes the numbers of the lanes that are not zero, plus `first`, and returns how many they are.
// `out` has room for a whole vector.
FASTNN_INLINE int list_non_zero_lanes(Vec x, Index first, Int* out) {
  const unsigned lanes = non_zero_lanes(x);
#if defined(__AVX512F__)
  const auto numbers = FASTNN_INTRINSIC(maskz_compress)(lanes, Reals(lane_numbers() + Int(first)));
  __builtin_memcpy(out, &numbers, sizeof numbers);
  return __builtin_popcount(lanes);
#else
  int count = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    out[count] = Int(first + lane);
    count += lanes >> lane & 1;
  }
  return count;
#endif
}

// Starts to fetch the memory from `first` up to `end`, which may be far away or in the cache of
// another core.
template <bool kToWrite = false>
FASTNN_INLINE void prefetch(const void* first, const void* end) {
  for (auto* p = static_cast<const char*>(first); p < end; p += 64) __builtin_prefetch(p, kToWrite);
}

// Notes whether every lane it is shown is finite.
class FiniteCheck {
 public:
  FASTNN_INLINE void add(Vec x) { seen_ |= Bits((x - x).v); }  // x - x is zero or NaN
  FASTNN_INLINE bool passed() const { return !non_zero_lanes(Reals(seen_)); }

 private:
  Bits seen_{};
};

template <class Source>
FASTNN_INLINE Vec load_converted(const Source* p) {
#ifdef __AVX2__  // GCC converts bytes one at a time unless they are widened for it
  if constexpr (sizeof(Source) == 1) {
    __m128i bytes{};
    __builtin_memcpy(&bytes, p, kLanes);
    typedef std::int32_t Words __attribute__((vector_size(4 * kLanes)));
    const auto wide = FASTNN_JOIN(FASTNN_PREFIX, cvtepu8_epi32, )(bytes);
    Words words;
    __builtin_memcpy(&words, &wide, sizeof words);
    return __builtin_convertvector(words, Reals);
  }
#endif
  Reals x;
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = Real(p[lane]);
  return x;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
