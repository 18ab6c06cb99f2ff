// Where a kernel's sums go, and the commonest epilogues, which it applies while they are in
// registers. No alignment is needed.
#pragma once

#include "cpu/kernels/epilogue.h"

namespace fastnn::cpu::FASTNN_BUILD {

struct Landing {
  Real* c;
  Index c_row;

  // These are optional, and apply in this order.
  const Real* earlier = nullptr;  // is added, and may be `c`
  Index earlier_row = 0;
  const Real* bias = nullptr;  // padded
  bool relu = false;
  const Real* relu_output = nullptr;  // the sums are multiplied by relu's slope there
  Index relu_output_row = 0;

  int last_lanes = kLanes;  // those of a row's last vector that are stored
  Index c_first = 0;        // the number of c's first row

  // Does all of `epilogue` for `cols` columns from (i, j), if it can. `room` is for their bias.
  FASTNN_INLINE bool take_over(const Epilogue& epilogue, Index i, Index j, Index cols, Real* room) {
    const bool is_relu = epilogue.activation == Activation::relu;
    const bool is_whole = epilogue.out.padded || cols % kLanes == 0;
    if (is_relu && epilogue.kind == Finish::activate) {
      relu = true;
    } else if (is_relu && epilogue.kind == Finish::slope && is_whole) {
      relu_output = epilogue.other.at(i, j);
      relu_output_row = epilogue.other.row;
    } else if (!epilogue.only_stores()) {
      return false;
    }
    c = epilogue.out.at(i, j);
    c_row = epilogue.out.row;
    if (!is_whole) last_lanes = int(cols % kLanes);
    if (epilogue.bias) {
      each_vector(cols, [&](Index at, auto lanes) FASTNN_LAMBDA {
        store(room + at, lanes.load(epilogue.bias + j + at));
      });
      bias = room;
    }
    return true;
  }

  // These two take the sums of the rows from `i` on.
  template <int kRows, int kVectors>
  FASTNN_INLINE void add_earlier(Vec (&sums)[kRows][kVectors], Index i) const {
    if (!earlier) return;
    each_sum(sums, earlier + i * earlier_row, earlier_row,
             [](Vec& sum, const Real* at, int) FASTNN_LAMBDA { sum = sum + load(at); });
  }

  template <int kRows, int kVectors>
  FASTNN_INLINE void land(Vec (&sums)[kRows][kVectors], Index i) const {
    add_earlier(sums, i);
    const auto each_column = [&](const auto& change) FASTNN_LAMBDA {
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
        unrolled<kRows>([&](auto r) FASTNN_LAMBDA { sums[r][v] = change(sums[r][v], v); });
      });
    };
    if (bias)
      each_column([&](Vec sum, int v) FASTNN_LAMBDA { return sum + load(bias + v * kLanes); });
    if (relu) each_column([](Vec sum, int) FASTNN_LAMBDA { return math::Relu::value(sum); });
    if (relu_output) {
      each_sum(sums, relu_output + i * relu_output_row, relu_output_row,
               [](Vec& sum, const Real* y, int)
                   FASTNN_LAMBDA { sum = sum * math::Relu::slope(load(y)); });
    }
    const auto store_sums = [&](auto last) FASTNN_LAMBDA {
      each_sum(sums, c + (i - c_first) * c_row, c_row, [&](Vec sum, Real* to, int v) FASTNN_LAMBDA {
        v == kVectors - 1 ? last.store(to, sum) : store(to, sum);
      });
    };
    last_lanes == kLanes ? store_sums(Whole{}) : store_sums(Part{last_lanes});
  }

 private:
  // Calls `body(sum, its address, v)` for the sums' place in a matrix.
  template <int kRows, int kVectors, class Pointer, class Body>
  static FASTNN_INLINE void each_sum(Vec (&sums)[kRows][kVectors], Pointer row, Index stride,
                                     const Body& body) {
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      row = opaque(r ? row + stride : row);
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { body(sums[r][v], row + v * kLanes, v); });
    });
  }
};

}  // namespace fastnn::cpu::FASTNN_BUILD
