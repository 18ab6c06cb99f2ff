// A narrow last layer, the loss and the delta ahead of that layer, in one launch. With a modest
// batch, each of the three would spend longer on starting than on its work.
#pragma once

#include "cuda/matmul/matmul.h"
#include "cuda/ops/loss.h"

namespace fastnn::cuda {

bool suits_head(const Card& card, const Matmul& forward);

// Does what `forward`, score() and `back` would, but in full precision and without storing the
// predictions. `back` is the layer's Finish::slope product, and may be null. Operands are
// contiguous, and the scoring is_plain(). Returns how many scores it writes.
Index run_head(const Stream& stream, const Matmul& forward, const Scoring& scoring,
               const Matmul* back);

}  // namespace fastnn::cuda
