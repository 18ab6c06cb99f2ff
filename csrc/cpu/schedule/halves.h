// A kernel of the body that is kept as two halves, each in memory of its own.
//
// Each half of the team keeps one of them in all three products, so weights never pass between the
// two. The product that sums across the cut gets a share from each half, and these are added.
// layout.h chooses the cut that makes the shares small.
#pragma once

#include "cpu/schedule/crew.h"
#include "cpu/schedule/weights.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Each function takes the job of the whole kernel, made with `first` in its place.
struct Halves {
  const Weights &first, &second;

  void forward(const Crew& crew, const Job& job) const;
  void input_gradient(const Crew& crew, const Job& job) const;

  // `epilogue` is the second half's, and `bias` is optional.
  void gradient(const Crew& crew, const Job& job, const Epilogue& epilogue, const Job* bias) const;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
