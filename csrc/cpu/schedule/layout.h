// How a batch's work is cut. Nothing that affects a result depends on the thread count.
//
// The *body* is the leading stages, whose weights are large. The team works on one of their
// products at a time, cut by columns, and each thread keeps its strips of the weights in its cache.
// In training, most of its kernels are first cut in two (halves.h).
//
// A first dense stage with many more inputs than outputs is cut by its inputs instead (slices.h).
//
// The *head* is the remaining stages and the loss. Its rows are cut into pieces, and one thread
// carries each piece through all of it, a block at a time, while the block is in cache.
#pragma once

#include "cpu/kernels/vector.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

struct Layout {
  int body;     // the number of stages in it
  Index batch;  // the most rows in one
  Index pieces;
  Index block;            // the most rows in one
  Index slices;           // or 0
  int sliced;             // the stages of the body that are in them
  bool stores_gradients;  // until all are known, as clipping needs
  Index full_batch;       // as Training::full_batch_size, which all of these go by
  bool has_halves;        // whether its body is worth sharing, so that `halving` applies
  // These change no result of dense features, so they may depend on the machine and on the data.
  int threads;
  bool is_brief;       // whether a step takes only microseconds
  bool gathers_alone;  // whether each thread gathers the whole batch for the body
  bool uses_entries;   // of compressed features, which are otherwise expanded
  double density;      // of those

  // Whether plain gradient descent should apply each entry's term on its own, in time that does not
  // grow with the inputs. That rounds differently.
  bool scatters;

  FASTNN_INLINE bool head_sums_slices() const { return slices && sliced == body; }

  // A lone block has the head's whole gradient, so its products can apply the update themselves.
  FASTNN_INLINE bool is_one_block() const { return pieces == 1 && batch <= block; }
};

Layout layout_training(const Plan& plan, const Examples& examples, const Objective& objective,
                       const Training& training);
Layout layout_inference(const Plan& plan, const Examples& examples);

// The side across which the kernel of stage `i` is cut in two, if it is.
enum class Halving { none, inputs, outputs };
Halving halving(const Plan& plan, const Layout& layout, int i);

// The threads for a call of about `cycles`, where the weights change from each call to the next.
int threads_for_steps(const Plan& plan, double cycles);

// Rough cycles for the forward pass of `rows` rows through the stages from `first` up to `last`.
double pass_cycles(const Plan& plan, int first, int last, Index rows);

}  // namespace fastnn::cpu::FASTNN_BUILD
