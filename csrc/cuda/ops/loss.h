// A loss, its gradient and the metrics, in one pass over the predictions.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// What one block found. Adding these in order keeps a total the same from run to run.
using Score = Scores;

// Stops a training step that has failed. All three are in device memory.
struct Guard {
  const int* bad_features;
  const int* earlier_skip;  // may be null
  int* skip;                // becomes 1 if either of those is set, or if the loss is not finite
};

struct Scoring {
  Objective objective;
  Tensor predictions;   // contiguous, and not empty
  Tensor targets;       // as in Examples, for the same rows
  const void* weights;  // optional: one for each row
  // Optional, and may be exactly the predictions or the targets. Receives the mean loss's gradient
  // times the slope of `activation`, of which the predictions are the output.
  Tensor gradient;
  Activation activation;
  Score* scores;  // optional; room for most_scores()
  Guard guard;    // optional; needs `scores`
};

// Cross-entropy or squared error, with at most the accuracy. Those have leaner kernels.
inline bool is_plain(const Objective& objective, bool has_weights) {
  return (objective.loss == Loss::cross_entropy || objective.loss == Loss::mse) &&
         !objective.errors && !has_weights;
}

// Enough for any number of rows up to `rows`.
Index most_scores(const Card& card, Index rows, Index cols);

// Returns how many scores it writes.
Index score(const Stream& stream, const Scoring& scoring);

// Writes the sum of the scores' losses, over `rows`, to the one number in `mean`.
void write_mean_loss(const Stream& stream, const Score* scores, Index count, Index rows,
                     const Tensor& mean);

}  // namespace fastnn::cuda
