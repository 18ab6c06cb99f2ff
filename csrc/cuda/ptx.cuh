// All inline PTX, one small wrapper for each instruction. Fragment and shared-memory layouts are
// those of the PTX manual. Below, lane = 4 * g + t.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>

#define FASTNN_DEVICE __device__ __forceinline__

namespace fastnn::cuda::ptx {

// What the code being compiled may use. Guard calls with `if constexpr`, inside a template.
#ifdef __CUDA_ARCH__
constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
constexpr int kArchitecture = 0;
#endif
constexpr bool kHasMma = kArchitecture >= 80;
constexpr bool kHasClusters = kArchitecture >= 90;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
static_assert(kArchitecture != 90, "build compute capability 9.0 as 90a");
#endif

FASTNN_DEVICE std::uint32_t shared_address(const void* pointer) {
  return std::uint32_t(__cvta_generic_to_shared(pointer));
}

// ---- Arithmetic without branches, over the whole range and within two units in the last place

FASTNN_DEVICE float quick_divide(float x, float y) {
  float quotient;
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(x), "f"(y));
  return quotient;
}

FASTNN_DEVICE float quick_sqrt(float x) {
  float root;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}

// ---- Copies from global to shared memory

// Fills kBytes (4, 8 or 16) at a shared address with the first `valid` bytes at `from`, then zeros.
// Both addresses are multiples of kBytes. Before sm_80 the copy is made at once.
template <int kBytes>
FASTNN_DEVICE void copy_async(std::uint32_t to, const void* from, int valid) {
  if constexpr (kArchitecture < 80) {
    auto* words = static_cast<float*>(__cvta_shared_to_generic(to));
    for (int i = 0; i < kBytes / 4; ++i) {
      words[i] = 4 * i < valid ? static_cast<const float*>(from)[i] : 0;
    }
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(valid));
  }
}

// Closes a group of this thread's copies.
FASTNN_DEVICE void commit_copies() {
  if constexpr (kArchitecture >= 80) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the latest kPending groups.
template <int kPending>
FASTNN_DEVICE void await_copies() {
  if constexpr (kArchitecture >= 80) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  }
}

// ---- Two 64-bit words that blocks pass through global memory. Each is one relaxed atomic access.

FASTNN_DEVICE void store_words(void* to, std::uint64_t first, std::uint64_t second) {
  asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second)
               : "memory");
}

FASTNN_DEVICE void load_words(const void* from, std::uint64_t& first, std::uint64_t& second) {
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(first), "=l"(second)
               : "l"(from)
               : "memory");
}

// ---- Rounding, and a warp's tensor-core products (kHasMma)

// To nearest even, with `first` in the low half.
FASTNN_DEVICE std::uint32_t round_bf16(float first, float second) {
  std::uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

#define FASTNN_MMA(shape, type)                                              \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// C (16 x 8) += A (16 x 8) @ B (8 x 8), where c[i] = C[g + i / 2 * 8][2 * t + i % 2],
// a[i] = A[g + i % 2 * 8][t + i / 2 * 4] and b[i] = B[t + i * 4][g]. It ignores their low 13 bits.
FASTNN_DEVICE void mma_tf32(float (&c)[4], const std::uint32_t (&a)[4],
                            const std::uint32_t (&b)[2]) {
  FASTNN_MMA("m16n8k8", "tf32");
}

// The same, 16 deep: each register of `a` and `b` holds two neighbours along the depth.
FASTNN_DEVICE void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4],
                            const std::uint32_t (&b)[2]) {
  FASTNN_MMA("m16n8k16", "bf16");
}

#undef FASTNN_MMA

// ---- Barriers among some threads of a block, and clusters of blocks (kHasClusters)

// `id` is from 1 to 15, and `threads` counts whole warps.
FASTNN_DEVICE void sync_threads(int id, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

FASTNN_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Keeps a block's shared memory alive until its peers are done with it. Publishes no writes.
FASTNN_DEVICE void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of the cluster's block `rank`.
template <class T>
FASTNN_DEVICE T* in_block(T* shared, int rank) {
  T* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
  return mapped;
}

// ---- Barriers in shared memory, and bulk tensor copies (kHasClusters)

// A phase ends when all arrivals and all expected bytes have come. Phases count from 0.
struct alignas(8) Barrier {
  std::uint64_t state;
};

// A sync_cluster() must follow before the barrier is used.
FASTNN_DEVICE void initialize(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
                   shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

FASTNN_DEVICE void arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Arrives at this barrier's twin in the cluster's block `rank`.
FASTNN_DEVICE void arrive(Barrier* barrier, int rank) {
  asm volatile(
      "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(barrier)),
      "r"(rank)
      : "memory");
}

// Waits until the current phase's parity is not `parity`.
FASTNN_DEVICE void await_phase(Barrier* barrier, int parity) {
  std::uint32_t done;
  do {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  } while (!done);
}

// Copies the map's box that starts at (x, y, z), with zeros outside the tensor, and counts its
// bytes at `barrier`.
FASTNN_DEVICE void copy_box(void* to, const CUtensorMap* map, int x, int y, int z,
                            Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier))
      : "memory");
}

// The same, into each block of the cluster whose bit is set in `blocks`.
FASTNN_DEVICE void broadcast_box(void* to, const CUtensorMap* map, int x, int y, int z,
                                 Barrier* barrier, std::uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier)), "h"(blocks)
      : "memory");
}

// ---- A warpgroup's tensor-core products (kHasWgmma). All of its 128 threads make each call.

// Stops the compiler from moving any use of `d` across this point.
template <int kCount>
FASTNN_DEVICE void pin(float (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// Comes before a group of products.
FASTNN_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

FASTNN_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest kPending groups.
template <int kPending>
FASTNN_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define FASTNN_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define FASTNN_D16(i) FASTNN_D4(i), FASTNN_D4(i + 4), FASTNN_D4(i + 8), FASTNN_D4(i + 12)
#define FASTNN_D64(i) FASTNN_D16(i), FASTNN_D16(i + 16), FASTNN_D16(i + 32), FASTNN_D16(i + 48)
#define FASTNN_TEN(n) \
  "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define FASTNN_SIXTY \
  FASTNN_TEN() FASTNN_TEN(1) FASTNN_TEN(2) FASTNN_TEN(3) FASTNN_TEN(4) FASTNN_TEN(5)
#define FASTNN_FIRST_64 "{" FASTNN_SIXTY "%60,%61,%62,%63}"
#define FASTNN_FIRST_128                                                                  \
  "{" FASTNN_SIXTY FASTNN_TEN(6) FASTNN_TEN(7) FASTNN_TEN(8) FASTNN_TEN(9) FASTNN_TEN(10) \
      FASTNN_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127}"
#define FASTNN_WGMMA(add, rest) \
  "{ .reg .pred add; setp.ne.b32 add, " add ", 0; wgmma.mma_async.sync.aligned." rest "; }"

// D (64 x 2 * kCount) = A (64 x 16) @ B + (add ? D : 0), where `a` and `b` describe shared memory.
// In warp w, d[i] = D[16 * w + g + i / 2 % 2 * 8][i / 4 * 8 + 2 * t + i % 2]. An operand is "deep"
// when its depth is the contiguous dimension.
template <bool kDeepA, bool kDeepB, int kCount>
FASTNN_DEVICE void wgmma_bf16(float (&d)[kCount], std::uint64_t a, std::uint64_t b, bool add) {
  if constexpr (kCount == 64) {
    asm volatile(FASTNN_WGMMA("%66", "m64n128k16.f32.bf16.bf16 " FASTNN_FIRST_64
                                     ", %64, %65, add, 1, 1, %67, %68")
                 : FASTNN_D64(0)
                 : "l"(a), "l"(b), "r"(int(add)), "n"(int(!kDeepA)), "n"(int(!kDeepB)));
  } else {
    static_assert(kCount == 128);
    asm volatile(FASTNN_WGMMA("%130", "m64n256k16.f32.bf16.bf16 " FASTNN_FIRST_128
                                      ", %128, %129, add, 1, 1, %131, %132")
                 : FASTNN_D64(0), FASTNN_D64(64)
                 : "l"(a), "l"(b), "r"(int(add)), "n"(int(!kDeepA)), "n"(int(!kDeepB)));
  }
}

// The same, 8 deep, for deep operands only. It ignores the low 13 bits of each number.
FASTNN_DEVICE void wgmma_tf32(float (&d)[128], std::uint64_t a, std::uint64_t b, bool add) {
  asm volatile(
      FASTNN_WGMMA("%130", "m64n256k8.f32.tf32.tf32 " FASTNN_FIRST_128 ", %128, %129, add, 1, 1")
      : FASTNN_D64(0), FASTNN_D64(64)
      : "l"(a), "l"(b), "r"(int(add)));
}

// The same, with each warp's 16 rows of A in registers, as for mma_tf32. They must not change
// until the product has been awaited.
FASTNN_DEVICE void wgmma_tf32(float (&d)[128], const float (&a)[4], std::uint64_t b, bool add) {
  asm volatile(FASTNN_WGMMA("%133", "m64n256k8.f32.tf32.tf32 " FASTNN_FIRST_128
                                    ", {%128, %129, %130, %131}, %132, add, 1, 1")
               : FASTNN_D64(0), FASTNN_D64(64)
               : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
                 "r"(__float_as_uint(a[3])), "l"(b), "r"(int(add)));
}

#undef FASTNN_D4
#undef FASTNN_D16
#undef FASTNN_D64
#undef FASTNN_TEN
#undef FASTNN_SIXTY
#undef FASTNN_FIRST_64
#undef FASTNN_FIRST_128
#undef FASTNN_WGMMA

}  // namespace fastnn::cuda::ptx
