// What changes from one training step to the next. A graph freezes its kernels' arguments, so this
// lives in device memory.
#pragma once

#include "plan/plan.h"

namespace fastnn::cuda {

// One step's part. It is complete before the first kernel of the step's backward pass starts.
template <class T>
struct StepState {
  math::Coefficients<T> coefficients;
  // Not zero once this step or an earlier one has failed. No update may then write anything.
  int skip;
};

// One call's part, which starts as zero bytes and is read back once, at the end.
struct Tally {
  int bad_features;
  int diverged;  // a loss or a parameter is not finite
  Scores scores;
};

inline Outcome to_outcome(const Tally& tally, bool interrupted) {
  const Status status = interrupted          ? Status::interrupted
                        : tally.bad_features ? Status::bad_features
                        : tally.diverged     ? Status::diverged
                                             : Status::ok;
  return {status, tally.scores};
}

}  // namespace fastnn::cuda
