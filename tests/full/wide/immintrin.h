// Stands ahead of the compiler's header, and turns the AVX2 build into a 512-bit one that any AVX2
// machine runs. The kernels take all their AVX-512 branches, the compiler splits the 64-byte
// vectors, and each intrinsic that cpu/kernels/vector.h names becomes a loop over lanes.
#pragma once

#include_next <immintrin.h>

#if defined(__AVX2__) && !defined(__AVX512F__)
#define __AVX512F__ 1

namespace standin_avx512 {

template <class Real>
struct Of {
  static constexpr int kLanes = 64 / sizeof(Real);
  typedef Real Lanes __attribute__((vector_size(64)));

  template <class Lane>
  static Lanes each(const Lane& lane) {
    Lanes result;
    for (int i = 0; i < kLanes; ++i) result[i] = lane(i);
    return result;
  }

  // Not inlined, so that the check can find these symbols.
#define OUTLINED [[gnu::noinline]] static

  OUTLINED Lanes sqrt(Lanes x) {
    return each([&](int i) { return Real(__builtin_sqrt(x[i])); });
  }
  // As the instructions do, these two give `b` where either is NaN.
  OUTLINED Lanes max(Lanes a, Lanes b) { return a > b ? a : b; }
  OUTLINED Lanes min(Lanes a, Lanes b) { return a < b ? a : b; }

  OUTLINED Lanes fmadd(Lanes a, Lanes b, Lanes c) {
    return each([&](int i) {
      if constexpr (sizeof(Real) == 4)
        return __builtin_fmaf(a[i], b[i], c[i]);
      else
        return __builtin_fma(a[i], b[i], c[i]);
    });
  }

  OUTLINED Lanes maskz_loadu(unsigned mask, const Real* p) {
    return each([&](int i) { return mask >> i & 1 ? p[i] : 0; });
  }

  OUTLINED void mask_storeu(Real* p, unsigned mask, Lanes x) {
    for (int i = 0; i < kLanes; ++i) {
      if (mask >> i & 1) p[i] = x[i];
    }
  }

  OUTLINED Lanes maskz_compress(unsigned mask, Lanes x) {
    Lanes kept{};
    for (int i = 0, count = 0; i < kLanes; ++i) {
      if (mask >> i & 1) kept[count++] = x[i];
    }
    return kept;
  }

  OUTLINED unsigned cmp_mask(Lanes a, Lanes b, int predicate) {
    if (predicate != _CMP_NEQ_UQ) __builtin_trap();
    unsigned mask = 0;
    for (int i = 0; i < kLanes; ++i) mask |= unsigned(a[i] != b[i]) << i;
    return mask;
  }

  OUTLINED Lanes widen_bytes(__m128i bytes) {
    return each([&](int i) { return Real(__v16qu(bytes)[i]); });
  }
#undef OUTLINED
};

}  // namespace standin_avx512

// The kernels' only assembly is an empty hint to keep a vector in a register, and none is this
// wide.
#define asm(...)

// The compiler's header makes a macro of these two when it is not optimising.
#undef _mm512_cmp_ps_mask
#undef _mm512_cmp_pd_mask

#define _mm512_sqrt_ps standin_avx512::Of<float>::sqrt
#define _mm512_sqrt_pd standin_avx512::Of<double>::sqrt
#define _mm512_max_ps standin_avx512::Of<float>::max
#define _mm512_max_pd standin_avx512::Of<double>::max
#define _mm512_min_ps standin_avx512::Of<float>::min
#define _mm512_min_pd standin_avx512::Of<double>::min
#define _mm512_fmadd_ps standin_avx512::Of<float>::fmadd
#define _mm512_fmadd_pd standin_avx512::Of<double>::fmadd
#define _mm512_maskz_loadu_ps standin_avx512::Of<float>::maskz_loadu
#define _mm512_maskz_loadu_pd standin_avx512::Of<double>::maskz_loadu
#define _mm512_mask_storeu_ps standin_avx512::Of<float>::mask_storeu
#define _mm512_mask_storeu_pd standin_avx512::Of<double>::mask_storeu
#define _mm512_maskz_compress_ps standin_avx512::Of<float>::maskz_compress
#define _mm512_maskz_compress_pd standin_avx512::Of<double>::maskz_compress
#define _mm512_cmp_ps_mask standin_avx512::Of<float>::cmp_mask
#define _mm512_cmp_pd_mask standin_avx512::Of<double>::cmp_mask
#define _mm512_cvtepu8_epi32 standin_avx512::Of<int>::widen_bytes
#endif
