#include "cpu/kernels/narrow.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Does kVectors vectors of inputs from `j`. Their part of the kernel's gradient goes to `out`,
// whose rows are kStrip apart.
template <int kOutputs, int kVectors>
__attribute__((noinline)) void narrow_kernel(const NarrowStage& s, Index j, Real* out) {
  Vec weights[kOutputs][kVectors], sums[kOutputs][kVectors];
  const auto each_pair = [&](const auto& body) FASTNN_LAMBDA {
    unrolled<kOutputs>([&](auto k) FASTNN_LAMBDA {
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { body(k, v); });
    });
  };
  each_pair([&](auto k, auto v) FASTNN_LAMBDA {
    weights[k][v] = load(s.kernel.data + k * s.kernel.row + j + v * kLanes);
    sums[k][v] = 0;
  });
  const Index x_row = s.x.row, delta_row = s.delta.row, below_row = s.below.row;
  const Real *x = s.x.data + j, *delta = s.delta.data;
  Real* below = s.below.data + j;
  const bool relu = s.activation == Activation::relu;
  for (Index left = s.rows; left; --left, x += x_row, delta += delta_row, below += below_row) {
    Vec inputs[kVectors], back[kVectors];
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      inputs[v] = load(x + v * kLanes);
      back[v] = 0;
    });
    each_pair([&](auto k, auto v) FASTNN_LAMBDA {
      back[v] = fma(delta[k], weights[k][v], back[v]);
      sums[k][v] = fma(delta[k], inputs[v], sums[k][v]);
    });
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      store(below + v * kLanes, relu ? back[v] * math::Relu::slope(inputs[v]) : back[v]);
    });
  }
  each_pair([&](auto k, auto v)
                FASTNN_LAMBDA { store(out + k * kStrip + v * kLanes, sums[k][v]); });
}

}  // namespace

void narrow_backward(const NarrowStage& s) {
  alignas(64) Real sums[kMostNarrowOutputs * kStrip];
  for (Index j = 0; j < s.inputs; j += kStrip) {
    const Index cols = least(kStrip, s.inputs - j);
    unrolled<kMostNarrowOutputs>([&](auto k) FASTNN_LAMBDA {
      // A few outputs need several vectors to cover an FMA's latency.
      constexpr int kOutputs = decltype(k)::value + 1;
      constexpr int kVectors = kOutputs == 1 ? kTileVectors : kOutputs < kRegisters / 6 ? 2 : 1;
      if (s.outputs != kOutputs) return;
      Index c = 0;
      for (; c + (kVectors - 1) * kLanes < cols; c += kVectors * kLanes)
        narrow_kernel<kOutputs, kVectors>(s, j + c, sums + c);
      for (; c < cols; c += kLanes) narrow_kernel<kOutputs, 1>(s, j + c, sums + c);
    });
    if (s.activation != Activation::linear && s.activation != Activation::relu) {
      finish({.kind = Finish::slope, .out = s.below, .activation = s.activation, .other = s.x}, 0,
             j, s.below.at(0, j), s.below.row, s.rows, cols);
    }
    finish(s.gradient, 0, j, sums, kStrip, s.outputs, cols);
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
