// The part of a training step that a product's epilogue cannot do: penalties, clipping, and the
// updates from stored gradients. A plan that needs none of it gets no launch and no memory.
#pragma once

#include <vector>

#include "cuda/network/passes.h"
#include "cuda/ops/sweep.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {

// The kernels that have a penalty. With `gradients`, only those that learn.
inline Parameters penalized_kernels(const Plan& plan, const Tensor* gradients = nullptr) {
  Parameters found;
  for (int s = 0; s < plan.stage_count; ++s) {
    const Stage& stage = plan.stages[s];
    if (!stage.penalty || (gradients && !stage.learns())) continue;
    const Tensor& kernel = plan.parameters[stage.kernel];
    found.push_back({.weights = kernel.data,
                     .gradient = gradients ? gradients[stage.kernel].data : nullptr,
                     .size = size_of(kernel),
                     .penalty = stage.penalty});
  }
  return found;
}

template <class T>
class Descent {
 public:
  Descent(const Plan& plan, const Card& card, const Training& training)
      : plan_(plan),
        card_(card),
        training_(training),
        gradients_(plan.parameters, plan.parameters + plan.parameter_count),
        penalized_(penalized_kernels(plan)) {
    for (Tensor& gradient : gradients_) gradient.data = nullptr;
  }

  // Parallel to the parameters. lay_out() fills in the ones that the backward pass must store.
  const Tensor* gradients() const { return gradients_.data(); }

  void lay_out(Arena& arena) {
    stored_.clear();
    for (int s = 0; s < plan_.stage_count; ++s) {
      const Stage& stage = plan_.stages[s];
      if (!stage.learns() || updates_in_product(stage, training_)) continue;
      store(arena, stage.kernel, stage.penalty);
      if (stage.bias != kAbsent) store(arena, stage.bias, {});
    }
    if (!clips()) return;
    partial_ = arena.take<double>(sweep_blocks(card_, plan_.dtype, stored_));
    scale_ = arena.take<double>(1);
  }

  // Whether update() launches anything.
  bool updates_any() const { return clips() || !stored_.empty(); }

  // For one step. The two calls below return how many they write.
  Index most_scores() const { return sweep_blocks(card_, plan_.dtype, penalized_) + clips(); }

  // Comes before the backward pass, which changes weights.
  Index score_penalties(const Stream& stream, StepState<T>* step, Index rows, Score* scores) const {
    return cuda::score_penalties(stream, plan_.dtype, penalized_, into(step, rows, scores));
  }

  // Comes after it.
  Index update(const Stream& stream, StepState<T>* step, Index rows, Score* scores) const {
    if (clips()) {
      measure_norm(stream, plan_.dtype, stored_, into(step, rows, scores), training_.clip_norm,
                   partial_, scale_);
    }
    update_all(stream, plan_.dtype, stored_, training_.optimizer.rule, step, scale_);
    return clips();
  }

 private:
  bool clips() const { return training_.clip_norm != 0; }

  static Measurement into(StepState<T>* step, Index rows, Score* scores) {
    return {rows, scores, &step->coefficients.penalty, &step->skip};
  }

  void store(Arena& arena, int position, Penalty penalty) {
    Tensor& gradient = gradients_[position];
    gradient.data = arena.take<T>(size_of(gradient));
    Parameter parameter{
        plan_.parameters[position].data, gradient.data, {}, size_of(gradient), penalty};
    for (int s = 0; s < slot_count(training_.optimizer.rule); ++s) {
      parameter.slots[s] = training_.slots[s][position].data;
    }
    stored_.push_back(parameter);
  }

  const Plan& plan_;
  Card card_;
  const Training& training_;
  std::vector<Tensor> gradients_;
  Parameters penalized_, stored_;
  double *partial_ = nullptr, *scale_ = nullptr;
};

}  // namespace fastnn::cuda
