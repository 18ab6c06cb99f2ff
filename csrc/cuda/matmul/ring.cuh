// The pipeline of the warpgroup kernel. Two blocks form a cluster and take tiles that lie one above
// the other, so each fetches its own rows of a and half of their common columns of b.
#pragma once

#include "cuda/matmul/boxes.h"

namespace fastnn::cuda {

constexpr int kPair = 2;           // blocks in a cluster
constexpr int kMultiplyWarps = 8;  // two warpgroups, each with 64 rows of the tile

struct BoxedOperand {
  CUtensorMap map;
  bool deep;
};

// A stage holds one plane of both operands, 128 bytes deep. Each thread that uses the ring has its
// own copy of this cursor, and all visit the same stages in the same order.
template <Format kFormat>
class Ring {
 public:
  static constexpr int kCols = warpgroup_cols(kFormat);
  static constexpr int kDepth = 128 / number_bytes(kFormat);
  static constexpr int kBoxesA = kWarpgroupRows / kBoxRows, kBoxesB = kCols / kBoxRows;
  static constexpr int kStageBytes = (kBoxesA + kBoxesB) * kBoxBytes;
  static constexpr int kStages = 224 * 1024 / kStageBytes;

  struct Memory {  // at a multiple of 1,024 bytes
    unsigned char stages[kStages][kStageBytes];
    ptx::Barrier filled[kStages], emptied[kStages];
  };

  FASTNN_DEVICE explicit Ring(Memory& memory) : memory_(memory) {}

  FASTNN_DEVICE void initialize() const {
    for (int stage = 0; stage < kStages; ++stage) {
      ptx::initialize(&memory_.filled[stage], 1);
      ptx::initialize(&memory_.emptied[stage], kPair * kMultiplyWarps);
    }
  }

  // For one thread of the block. A stage is vacant once both blocks have released it.
  FASTNN_DEVICE void fill(const BoxedOperand& a, const BoxedOperand& b, int row, int col, int depth,
                          int plane) {
    ptx::await_phase(&memory_.emptied[stage_], parity_ ^ 1);
    ptx::Barrier* filled = &memory_.filled[stage_];
    ptx::arrive_expecting(filled, kStageBytes);
    unsigned char* boxes = memory_.stages[stage_];
#pragma unroll
    for (int box = 0; box < kBoxesA; ++box) {
      const int line = row + box * kBoxRows;
      ptx::copy_box(boxes + box * kBoxBytes, &a.map, a.deep ? depth : line, a.deep ? line : depth,
                    plane, filled);
    }
#pragma unroll
    for (int i = 0; i < kBoxesB / kPair; ++i) {
      const int box = i * kPair + blockIdx.x % kPair, line = col + box * kBoxRows;
      ptx::broadcast_box(boxes + (kBoxesA + box) * kBoxBytes, &b.map, b.deep ? depth : line,
                         b.deep ? line : depth, plane, filled, (1 << kPair) - 1);
    }
    advance();
  }

  // For the multiplying warps: waits for the next stage, and returns its number.
  FASTNN_DEVICE int take() {
    const int stage = stage_;
    ptx::await_phase(&memory_.filled[stage], parity_);
    advance();
    return stage;
  }

  FASTNN_DEVICE void release(int stage) const {
    if (const int lane = threadIdx.x % 32; lane < kPair) ptx::arrive(&memory_.emptied[stage], lane);
  }

  FASTNN_DEVICE std::uint32_t address(int stage, int box) const {
    return ptx::shared_address(memory_.stages) + stage * kStageBytes + box * kBoxBytes;
  }

 private:
  FASTNN_DEVICE void advance() {
    if (++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  Memory& memory_;
  int stage_ = 0, parity_ = 0;
};

// A warpgroup's 64 rows of sums, in the order of ptx::wgmma_bf16.
template <Format kFormat, bool kDeepA, bool kDeepB>
class WarpgroupSums {
  using Stages = Ring<kFormat>;
  static constexpr int kCount = Stages::kCols / 2;

 public:
  float at[kCount];

  FASTNN_DEVICE WarpgroupSums(Stages& ring, int warpgroup) : ring_(ring), warpgroup_(warpgroup) {}

  // Replaces the sums by those of the next `count` * Stages::kDepth terms.
  FASTNN_DEVICE void accumulate(int count) {
    if constexpr (kFormat == Format::triple) {
      accumulate_triples(count);
    } else {
      int previous = 0;
#pragma unroll 1
      for (int done = 0; done < count; ++done) {
        const int stage = ring_.take();
        ptx::begin_products();
        multiply(at, stage, stage, done > 0);
        ptx::commit_products();
        ptx::await_products<1>();
        if (done > 0) ring_.release(previous);
        previous = stage;
      }
      ptx::await_products<0>();
      ptx::pin(at);
      ring_.release(previous);
    }
  }

 private:
  FASTNN_DEVICE void multiply(float (&sums)[kCount], int stage_a, int stage_b, bool add) const {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const auto a = describe_boxes<kDeepA>(ring_.address(stage_a, warpgroup_), step);
      const auto b = describe_boxes<kDeepB>(ring_.address(stage_b, Stages::kBoxesA), step);
      if constexpr (kFormat == Format::tf32) {
        ptx::wgmma_tf32(sums, a, b, add || step > 0);
      } else {
        ptx::wgmma_bf16<kDeepA, kDeepB>(sums, a, b, add || step > 0);
      }
    }
  }

  // Of the nine products of planes, the three left out come to about 2^-24 of a term at most.
  // Tensor cores truncate as they add, so they get the small products first and only one stage's
  // depth at a time. The long sum is made with ordinary, rounded additions.
  FASTNN_DEVICE void accumulate_triples(int count) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = 0;
    float recent[kCount];
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      const int low = ring_.take(), middle = ring_.take(), high = ring_.take();
      ptx::begin_products();
      multiply(recent, low, high, false);
      multiply(recent, high, low, true);
      ptx::commit_products();
      multiply(recent, middle, middle, true);
      multiply(recent, middle, high, true);
      multiply(recent, high, middle, true);
      ptx::commit_products();
      ptx::await_products<1>();
      ring_.release(low);
      multiply(recent, high, high, true);
      ptx::commit_products();
      ptx::await_products<1>();
      ring_.release(middle);
      ptx::await_products<0>();
      ptx::pin(recent);
      ring_.release(high);
#pragma unroll
      for (int i = 0; i < kCount; ++i) at[i] += recent[i];
    }
  }

  Stages& ring_;
  int warpgroup_;
};

}  // namespace fastnn::cuda
