// Passes over several parameters in one launch: penalties, the gradients' norm, and updates.
#pragma once

#include <vector>

#include "cuda/ops/loss.h"
#include "cuda/ops/parameters.h"
#include "cuda/step_state.h"

namespace fastnn::cuda {

using Parameters = std::vector<Parameter>;

// How many blocks a pass uses. Each leaves one partial sum.
Index sweep_blocks(const Card& card, DType dtype, const Parameters& parameters);

// Where a step's measurement goes, which counts once for each of its rows. All pointers are to
// device memory.
struct Measurement {
  Index rows;
  Score* scores;
  const double* penalty_factor;  // null for 1
  int* skip;                     // optional; becomes 1 if the measurement is not finite
};

// Writes sweep_blocks() scores that add up to the penalties, and returns that count.
Index score_penalties(const Stream& stream, DType dtype, const Parameters& parameters,
                      const Measurement& into);

// Writes one score with the norm of all gradients, those of the penalties included, and the
// `scale` that brings it within `limit`. `partial` has room for sweep_blocks() numbers.
void measure_norm(const Stream& stream, DType dtype, const Parameters& parameters,
                  const Measurement& into, double limit, double* partial, double* scale);

void add_penalty_gradients(const Stream& stream, DType dtype, const Parameters& parameters);

// One step, from the gradients plus those of the penalties, times `*scale` if that is set.
// `step` is a StepState of the dtype.
void update_all(const Stream& stream, DType dtype, const Parameters& parameters, Rule rule,
                const void* step, const double* scale);

}  // namespace fastnn::cuda
