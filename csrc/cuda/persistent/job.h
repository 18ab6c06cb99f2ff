// One launch of the persistent kernel.
#pragma once

#include "cuda/ops/loss.h"
#include "cuda/ops/pack.cuh"
#include "cuda/persistent/layout.h"
#include "cuda/step_state.h"

namespace fastnn::cuda::persistent {

using Quad = Pack<float>;

// The most steps in a launch.
constexpr int kMaxSteps = 1024;

// Device memory through which blocks pass quads. It starts as zero bytes.
struct Mailbox {
  Quad* halves;  // 2 * size
  int size;
};

// What the launches of one call pass on to each other, in device memory. It starts as zero bytes.
struct Agenda {
  Tally tally;
  int steps;          // how many the next launch takes
  bool bad_features;  // whether the step after those has some
  int bad_steps[kMaxSteps];
  math::Coefficients<float> coefficients[kMaxSteps];
};

// A parameter, then its slots.
struct Arrays {
  float* kernel[1 + kMaxSlots];
  float* bias[1 + kMaxSlots];
};

struct Job {
  // This launch's rows, gathered.
  const float *features, *targets;
  int count;
  int target_floats;  // in a row; a label takes two
  bool labelled;
  unsigned steps_before;  // in this call, modulo 2^32
  Objective objective;
  Rule rule;
  int slots;
  Agenda* agenda;
  Score* scores;  // a running total for each warp of a row block
  // From tile blocks to row blocks, and back; from row blocks to the owners, and back.
  Mailbox partials, deltas, gradients, parameters;
  Layout layout;
  Arrays arrays[kMaxLayers];
};

// Whether the card can run all of the layout's blocks at once.
bool fits(const Stream& stream, const Layout& layout);

void launch_steps(const Stream& stream, const Job& job);

}  // namespace fastnn::cuda::persistent
