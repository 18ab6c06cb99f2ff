// A first stage that is cut by its inputs, for training.
//
// Each slice is a network of one linear stage over some columns of the features. Whoever runs it
// gathers those columns and updates those rows of the kernel, so threads exchange only the stage's
// few outputs.
#pragma once

#include "cpu/kernels/gather.h"
#include "cpu/schedule/layout.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Slices {
 public:
  // `delta` is where the stage's delta will be.
  Slices(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
         const Layout& layout, const Matrix& delta);

  // Stops the team if a feature is not finite.
  void forward(const Crew& crew, const RowNumbers& numbers) const;

  // Adds the slices up into the stage's output, for `rows` rows from `start`.
  void output(const Matrix& out, Index start, Index rows) const;

  void backward(const Crew& crew, Index rows, const Sink& sink) const;

  // The examples with only the columns of the slices that this thread starts with.
  Examples share(const Team& team) const;

 private:
  struct Slice {
    Stage stage;
    Plan plan;
    Weights weights[2];
    Examples examples;
    Matrix values[2], deltas[2];
  };

  Examples columns(Index first_slice, Index end_slice) const;

  const Stage& stage_;
  const Examples& examples_;
  const Index count_;
  Slice* const slices_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
