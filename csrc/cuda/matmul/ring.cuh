// The pipeline of the warpgroup kernel. Here a and b are wgmma's two operands. Two blocks form a
// cluster and take neighbouring tiles, so each fetches its own lines of a and half of their common
// lines of b.
#pragma once

#include "cuda/matmul/boxes.h"

namespace fastnn::cuda {

constexpr int kPair = 2;           // blocks in a cluster
constexpr int kMultiplyWarps = 8;  // two warpgroups, each with 64 lines of a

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
      unsigned char* to = boxes + box * kBoxBytes;
      ptx::copy_box(to, &a.map, a.deep ? depth : line, a.deep ? line : depth, plane, filled);
      if (kFormat == Format::tf32 && !a.deep) {  // a row holds 32 lines, so there are two halves
        ptx::copy_box(to + kBoxBytes / 2, &a.map, line + kBoxRows / 2, depth, plane, filled);
      }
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

  FASTNN_DEVICE const unsigned char* box(int stage, int box) const {
    return memory_.stages[stage] + box * kBoxBytes;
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

}  // namespace fastnn::cuda
