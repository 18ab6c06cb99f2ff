// A network's first dense stage, cut by its inputs for training.
//
// Each slice is a small network over some columns of the features: any stages that treat each
// column alone, and then that stage without its activation. Whoever runs a slice gathers its
// columns and updates its rows of the kernel, so threads exchange only the stage's few outputs.
//
// An offset on the features, as in z-scores, would leave no zeros to skip. So the slices leave it
// out, and add its product to the bias. In the kernel's gradient it is one more row of the batch,
// whose delta is the sum of the others.
#pragma once

#include "cpu/kernels/gather.h"
#include "cpu/schedule/layout.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Slices {
 public:
  // `shared` holds the dense stage's delta.
  Slices(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
         const Layout& layout, const Buffers& shared);

  // Stops the team on bad features.
  void forward(const Crew& crew, const RowNumbers& numbers, std::uint64_t noise) const;

  // Adds the slices up into the stage's output, for `rows` rows from `start`.
  void output(const Matrix& out, Index start, Index rows) const;

  // The dense stage's delta. Where the head adds up the slices, each slice takes it back in the
  // memory of its own sums, for the reason in partials.h: this is the first slice's, and
  // `hand_back` copies rows of it to the others.
  FASTNN_INLINE const Matrix& delta() const { return slices_[0].buffers.deltas[stages_]; }
  void hand_back(Index start, Index rows) const;

  void backward(const Crew& crew, Index rows, const Sink& sink) const;

  // The examples with only the columns of the slices that this thread starts with.
  Examples share(const Team& team) const;

 private:
  struct Slice {
    Plan plan;
    Weights weights[2];
    Examples examples;
    Buffers buffers;
    Plan without_bias;
  };

  Index first_column(Index slice) const;
  int bias_of(Index slice) const { return slice ? kAbsent : plan_.stages[stages_ - 1].bias; }
  void add_offsets(const Crew& crew, Index s) const;
  void backward_with_offsets(const Crew& crew, Index s, Index rows, const Sink& sink) const;

  const Plan& plan_;
  const Weights* const weights_;
  const Examples& examples_;
  const Index count_;
  const int stages_;
  Slice* const slices_;
  Matrix offsets_;  // one row, or absent where they stay in the features
  Matrix sums_;     // the first slice's output
  Index spacing_;   // from there to the next's
};

}  // namespace fastnn::cpu::FASTNN_BUILD
