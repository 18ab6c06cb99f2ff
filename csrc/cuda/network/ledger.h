// The bookkeeping between groups of steps, which the card does for itself.
#pragma once

#include "cuda/ops/loss.h"
#include "cuda/step_state.h"

namespace fastnn::cuda {

// The most steps in a group.
constexpr int kMaxGroup = 32;

// A training call's state in device memory. It starts as zero bytes.
template <class T>
struct Ledger {
  Tally tally;
  Index position;      // of the current group's first row
  Index steps_before;  // that group, in this call
  StepState<T> steps[kMaxGroup];
  int bad_features[kMaxGroup];
};

// Closes a group of `rows` rows, which left `count` scores, and prepares the steps of the next.
// Call it with no rows before the first. The call takes `steps` steps in all.
template <class T>
void turn_page(const Stream& stream, Ledger<T>* ledger, const Training& training, Index steps,
               Index rows, const Score* scores, Index count);

void add_scores(const Stream& stream, Tally* tally, const Score* scores, Index count);

// Waits for the stream's work.
Outcome read_outcome(const Stream& stream, const Tally* tally, bool interrupted);

}  // namespace fastnn::cuda
