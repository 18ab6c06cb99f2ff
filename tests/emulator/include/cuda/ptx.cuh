// The twin of csrc/cuda/ptx.cuh. Whatever is asynchronous there happens here at the last moment
// allowed, and its destination holds NaN until then, so a missing wait spoils the result.
// tests/test_cuda_ptx.py holds this against what a card returned.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "emulator/tensor_core.h"

#define FASTNN_DEVICE inline

namespace fastnn::cuda::ptx {

constexpr int kArchitecture = 90;
constexpr bool kHasMma = true, kHasClusters = true, kHasWgmma = true;

inline std::uint32_t shared_address(const void* pointer) {
  return emulator::shared_address(pointer);
}

namespace twin {

inline void require(bool condition, const char* message) {
  if (!condition) emulator::fail(message);
}

inline bool multiple(const void* pointer, int bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

// One thread's operations that have been started, in groups.
template <class Operation>
struct Started {
  struct Entry {
    Operation operation;
    int group;
  };
  std::vector<Entry> entries;
  int committed = 0;

  static Started& mine() { return emulator::thread_state<Started>(); }

  void add(const Operation& operation) {
    const emulator::Unchecked bookkeeping;
    entries.push_back({operation, committed});
  }

  void complete_all_but(int pending) {
    auto due = entries.begin();
    for (; due != entries.end() && due->group < committed - pending; ++due) due->operation.run();
    const emulator::Unchecked bookkeeping;
    entries.erase(entries.begin(), due);
  }
};

struct Copy {
  void* to;
  int size;
  unsigned char bytes[16];
  void run() const { std::memcpy(to, bytes, size); }
};

inline float tf32(std::uint32_t bits) { return __uint_as_float(bits & ~0x1fffu); }
inline float bf16(std::uint32_t bits, int half) { return __uint_as_float(bits >> 16 * half << 16); }

// The 128-byte swizzle, as a change of shared address.
inline std::uint32_t swizzled(std::uint32_t address) { return address ^ (address >> 7 & 7) << 4; }

// Sums move between a warp's lanes and the product in the order that mma and wgmma share.
template <class Lane, class Visit>
void for_each_sum(Lane* lanes, emulator::WarpProduct& product, Visit&& visit) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < product.cols / 2; ++i) {
      visit(lanes[lane].sums[i],
            product.c[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2]);
    }
  }
}

template <class Lane>
void accumulate(Lane* lanes, emulator::WarpProduct& product, bool add) {
  for_each_sum(lanes, product, [&](float held, float& entry) { entry = add ? held : 0; });
  product.accumulate();
  for_each_sum(lanes, product, [](float& held, float entry) { held = entry; });
}

template <bool kBf16>
void mma(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  struct Lane {
    float sums[4];
    std::uint32_t a[4], b[2];
  } mine{{c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b[0], b[1]}};
  emulator::collective<32>(mine, [](Lane* lanes) {
    constexpr int kEach = kBf16 ? 2 : 1;
    emulator::WarpProduct product;
    product.cols = 8;
    product.depth = 8 * kEach;
    for (int k = 0; k < product.depth; ++k) {
      const auto value = [&](std::uint32_t bits) { return kBf16 ? bf16(bits, k % 2) : tf32(bits); };
      const int t = k / kEach % 4, far = k / kEach / 4;
      for (int row = 0; row < 16; ++row) {
        product.a[row][k] = value(lanes[row % 8 * 4 + t].a[2 * far + row / 8]);
      }
      for (int col = 0; col < 8; ++col) product.b[k][col] = value(lanes[4 * col + t].b[far]);
    }
    accumulate(lanes, product, true);
  });
  std::memcpy(c, mine.sums, sizeof c);
}

// A wgmma's operand, in the manual's canonical layouts for the 128-byte swizzle.
struct Described {
  std::uint64_t descriptor;
  bool deep;

  // Calls `use(line, k, value)` for `count` lines from `first`, which is a multiple of 8.
  template <class Use>
  void read(int bytes, int first, int count, Use&& use) const {
    require(descriptor >> 46 == 1 << 16, "only the 128-byte swizzle with no offset is modelled");
    const auto field = [&](int bit) { return std::uint32_t(descriptor >> bit & 0x3fff) * 16; };
    const std::uint32_t start = field(0), leading = field(16), stride = field(32);
    const int depth = 32 / bytes, piece = 16 / bytes, row = 128 / bytes;
    for (int line = first; line < first + count; line += deep ? 1 : piece) {
      for (int k = 0; k < depth; k += deep ? piece : 1) {
        const std::uint32_t offset =
            deep ? line % 8 * 128 + line / 8 * stride + k * bytes
                 : line % row * bytes + line / row * leading + k % 8 * 128 + k / 8 * stride;
        const auto* words =
            static_cast<const std::uint32_t*>(emulator::shared_pointer(swizzled(start + offset)));
        for (int i = 0; i < piece; ++i) {
          use(line - first + (deep ? 0 : i), k + (deep ? i : 0),
              bytes == 2 ? bf16(words[i / 2], i % 2) : tf32(words[i]));
        }
      }
    }
  }
};

struct Wgmma {
  float* sums;
  int count, bytes;
  Described a, b;
  bool add;
  const float* fragment = nullptr;  // in place of `a`

  void run() const {
    struct Lane {
      float sums[128], a[4];
    } mine;
    if (fragment) std::memcpy(mine.a, fragment, sizeof mine.a);
    std::memcpy(mine.sums, sums, count * sizeof(float));
    emulator::collective<32>(mine, [&](Lane* lanes) {
      emulator::WarpProduct product;
      product.cols = 2 * count;
      product.depth = 32 / bytes;
      if (fragment) {
        for (int i = 0; i < 128; ++i) {
          product.a[i / 16 + i % 2 * 8][i / 4 % 4 + i / 2 % 2 * 4] =
              tf32(__float_as_uint(lanes[i / 4].a[i % 4]));
        }
      } else {
        a.read(bytes, emulator::thread_rank() / 32 % 4 * 16, 16,
               [&](int row, int k, float value) { product.a[row][k] = value; });
      }
      b.read(bytes, 0, product.cols,
             [&](int col, int k, float value) { product.b[k][col] = value; });
      accumulate(lanes, product, add);
    });
    std::memcpy(sums, mine.sums, count * sizeof(float));
  }
};

}  // namespace twin

// A card's results differ from these by rounding.
inline float quick_divide(float x, float y) { return x / y; }
inline float quick_sqrt(float x) { return sqrtf(x); }

template <int kBytes>
void copy_async(std::uint32_t address, const void* from, int valid) {
  void* to = emulator::shared_pointer(address);
  twin::require(valid >= 0 && valid <= kBytes, "cp.async is given too many bytes");
  twin::require(twin::multiple(to, kBytes) && twin::multiple(from, kBytes), "misaligned cp.async");
  twin::Copy copy{to, kBytes, {}};
  if (valid) std::memcpy(copy.bytes, from, valid);
  std::memset(to, 0xff, kBytes);
  twin::Started<twin::Copy>::mine().add(copy);
}

inline void commit_copies() { ++twin::Started<twin::Copy>::mine().committed; }

template <int kPending>
void await_copies() {
  twin::Started<twin::Copy>::mine().complete_all_but(kPending);
}

inline void store_words(void* to, std::uint64_t first, std::uint64_t second) {
  twin::require(twin::multiple(to, 16), "misaligned words");
  __atomic_store_n(static_cast<std::uint64_t*>(to), first, __ATOMIC_RELAXED);
  __atomic_store_n(static_cast<std::uint64_t*>(to) + 1, second, __ATOMIC_RELAXED);
}

inline void load_words(const void* from, std::uint64_t& first, std::uint64_t& second) {
  twin::require(twin::multiple(from, 16), "misaligned words");
  emulator::pause_sometimes();
  first = __atomic_load_n(static_cast<const std::uint64_t*>(from), __ATOMIC_RELAXED);
  second = __atomic_load_n(static_cast<const std::uint64_t*>(from) + 1, __ATOMIC_RELAXED);
}

inline std::uint32_t round_bf16(float first, float second) {
  return emulator::round_bf16(first) | std::uint32_t(emulator::round_bf16(second)) << 16;
}

inline void mma_tf32(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  twin::mma<false>(c, a, b);
}

inline void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  twin::mma<true>(c, a, b);
}

inline void sync_threads(int id, int threads) { emulator::named_barrier(id, threads); }

inline void sync_cluster() {
  emulator::cluster_arrive();
  emulator::cluster_wait();
}

inline void leave_cluster() { sync_cluster(); }

template <class T>
T* in_block(T* shared, int rank) {
  return static_cast<T*>(emulator::map_shared(shared, rank));
}

struct alignas(8) Barrier {
  std::uint64_t parity : 1, arrivals : 15, missing : 16;
  std::int64_t bytes : 32;
};

namespace twin {

// A box on its way into a block.
struct Delivery {
  Barrier* barrier;
  void* to;
  std::vector<unsigned char> bytes;
};
using Deliveries = std::vector<Delivery>;

inline void count(Barrier* barrier, int arrivals, int bytes) {
  const emulator::Unchecked hardware;
  require(arrivals <= int(barrier->missing), "too many arrivals at an mbarrier");
  barrier->missing -= arrivals;
  barrier->bytes += bytes;
  if (barrier->missing == 0 && barrier->bytes == 0) {
    barrier->parity ^= 1;
    barrier->missing = barrier->arrivals;
  }
}

inline void send_box(void* to, const CUtensorMap& map, int x, int y, int z, Barrier* barrier,
                     int rank) {
  require(shared_address(to) % 1024 == 0, "a swizzled box must start at a multiple of 1,024");
  const int size = map.number_bytes, total = 128 * map.box_rows;
  require(x * size % 16 == 0, "a box must start at a multiple of 16 bytes");
  std::memset(in_block(to, rank), 0xff, total);
  emulator::release(in_block(barrier, rank));
  const emulator::Unchecked hardware;
  Delivery delivery{in_block(barrier, rank), in_block(to, rank), std::vector<unsigned char>(total)};
  for (int row = 0; row < map.box_rows && y + row < map.sizes[1] && z < map.sizes[2]; ++row) {
    const char* from = map.data + z * map.plane_bytes + (y + row) * map.row_bytes;
    for (int col = 0; col < 128 / size && x + col < map.sizes[0]; ++col) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, from + std::int64_t(x + col) * size, size);
      if (size == 4) bits = emulator::round_tf32(__uint_as_float(bits));
      std::memcpy(&delivery.bytes[swizzled(128 * row + col * size)], &bits, size);
    }
  }
  emulator::block_state<Deliveries>(rank).push_back(std::move(delivery));
}

// Delivers the boxes that `barrier` counts, and returns its parity.
inline int deliver(Barrier* barrier, int parity) {
  const emulator::Unchecked hardware;
  if (int(barrier->parity) != parity) return barrier->parity;
  std::erase_if(emulator::block_state<Deliveries>(), [&](const Delivery& delivery) {
    if (delivery.barrier != barrier) return false;
    std::memcpy(delivery.to, delivery.bytes.data(), delivery.bytes.size());
    count(barrier, 0, -int(delivery.bytes.size()));
    return true;
  });
  return barrier->parity;
}

}  // namespace twin

inline void initialize(Barrier* barrier, int arrivals) {
  *barrier = {0, std::uint64_t(arrivals), std::uint64_t(arrivals), 0};
}

inline void arrive_expecting(Barrier* barrier, int bytes) {
  emulator::release(barrier);
  twin::count(barrier, 1, bytes);
}

inline void arrive(Barrier* barrier, int rank) { arrive_expecting(in_block(barrier, rank), 0); }

inline void await_phase(Barrier* barrier, int parity) {
  while (twin::deliver(barrier, parity) == parity) emulator::pause();
  emulator::acquire(barrier);
}

inline void copy_box(void* to, const CUtensorMap* map, int x, int y, int z, Barrier* barrier) {
  twin::send_box(to, *map, x, y, z, barrier, emulator::cluster_rank());
}

inline void broadcast_box(void* to, const CUtensorMap* map, int x, int y, int z, Barrier* barrier,
                          std::uint16_t blocks) {
  for (int rank = 0; blocks >> rank; ++rank) {
    if (blocks >> rank & 1) twin::send_box(to, *map, x, y, z, barrier, rank);
  }
}

template <int kCount>
void pin(float (&)[kCount]) {}

inline void begin_products() {}

inline void commit_products() { ++twin::Started<twin::Wgmma>::mine().committed; }

// The warp's lanes leave together, so that any of them may then release what it has read.
template <int kPending>
void await_products() {
  twin::Started<twin::Wgmma>::mine().complete_all_but(kPending);
  __syncwarp();
}

template <bool kDeepA, bool kDeepB, int kCount>
void wgmma_bf16(float (&d)[kCount], std::uint64_t a, std::uint64_t b, bool add) {
  twin::Started<twin::Wgmma>::mine().add({d, kCount, 2, {a, kDeepA}, {b, kDeepB}, add});
}

inline void wgmma_tf32(float (&d)[128], std::uint64_t a, std::uint64_t b, bool add) {
  twin::Started<twin::Wgmma>::mine().add({d, 128, 4, {a, true}, {b, true}, add});
}

inline void wgmma_tf32(float (&d)[128], const float (&a)[4], std::uint64_t b, bool add) {
  twin::Started<twin::Wgmma>::mine().add({d, 128, 4, {}, {b, true}, add, a});
}

}  // namespace fastnn::cuda::ptx
