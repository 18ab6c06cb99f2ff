// What a back end provides. Each extension module links the bindings to exactly one.
//
// Callers have checked every shape, dtype and layout named here, and have released the GIL. A
// back end reports its own failures by throwing. Equal arguments give bit-identical results.
#pragma once

#include <cstddef>

#include "plan/plan.h"

namespace fastnn {

// The caller's services, valid for one call and on the calling thread only.
struct Context {
  // For a GPU: the device, and the stream that orders all of the call's work.
  int device;
  void* stream;
  // For a GPU: memory that is aligned to 256 bytes and lasts for all work that this call puts on
  // `stream`. Throws where there is none.
  void* (*allocate)(void* caller, std::size_t bytes);
  // Long calls report the rows they have finished about ten times a second, and stop with
  // Status::interrupted when this returns false. It never throws, and may be null.
  bool (*keep_going)(void* caller, Index rows_done);
  // For Loss::own: gives the mean loss of the first `rows` rows of Training::own_loss, or NaN if it
  // fails. It never throws. On a GPU, it works on `stream`.
  double (*own_loss)(void* caller, Index rows);
  void* caller;
};

// out = activation(a @ b + bias). `a` and `b` have any strides, and `out` overlaps no input. The
// activation is not a curve.
struct Product {
  Tensor a, b, bias, out;
  Activation activation;
  Precision precision;
};

struct Backend {
  // Single operations, which a GPU only enqueues. Tensors share one float dtype and are
  // contiguous unless stated. An `out` may be exactly one of the inputs of its shape.
  void (*multiply)(const Context&, const Product&);
  // `bias` is one row, or one number.
  void (*bias_add)(const Context&, const Tensor& x, const Tensor& bias, const Tensor& out);
  void (*column_sums)(const Context&, const Tensor& x, const Tensor& out);
  // With `gradient` these two give the gradient at x; without it, the value at x.
  void (*activate)(const Context&, Activation, const Tensor& x, const Tensor& gradient,
                   const Tensor& out);
  void (*softmax)(const Context&, const Tensor& x, const Tensor& gradient, const Tensor& out);
  // Writes the mean loss (one number), its gradient, or both. `predictions` is not empty, and
  // `targets` is as in Examples.
  void (*loss)(const Context&, const Objective&, const Tensor& predictions, const Tensor& targets,
               const Tensor& mean, const Tensor& gradient);
  // One optimizer step on one parameter, from `gradient * scale`, with slot_count(rule) `slots`.
  void (*update)(const Context&, const Optimizer&, const Tensor& parameter, const Tensor& gradient,
                 double scale, const Tensor* slots);

  // Whole networks. Those that return an Outcome wait for it. Memory for predict and evaluate
  // does not grow with the count.
  Outcome (*predict)(const Context&, const Plan&, const Examples&, const Tensor& out);
  Outcome (*evaluate)(const Context&, const Plan&, const Examples&, const Objective&);
  // One pass over the examples. A step whose features or loss are not finite changes nothing and
  // is the last. Parameters that end up not finite also give Status::diverged. Undoing the
  // earlier steps of a failed call is the caller's job.
  Outcome (*train)(const Context&, const Plan&, const Examples&, const Objective&, const Training&);
  // Like predict, but fills `values`: the gathered features, then each stage's output.
  Outcome (*forward)(const Context&, const Plan&, const Examples&, const Tensor* values);
  // From forward's `values` and the gradient at the last of them, overwrites `gradients` (parallel
  // to Plan::parameters) and `input_gradient` (at the features, so it includes Plan::scale).
  // The gradients include those of the penalties. Those of frozen stages are absent.
  void (*backward)(const Context&, const Plan&, const Tensor* values, const Tensor& gradient,
                   const Tensor* gradients, const Tensor& input_gradient);
};

const Backend& backend();

}  // namespace fastnn
