// Work on all parameters at once: their penalties, and updates from stored gradients.
//
// Parameters are cut into patches by shape alone, and each patch has its own sum. A thread visits
// the patches that its products keep in its cache. In training, the head's pieces count its
// penalties themselves, each from its own copy of the weights.
#pragma once

#include "cpu/schedule/crew.h"
#include "cpu/schedule/layout.h"
#include "cpu/schedule/weights.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Survey {
 public:
  Survey(Arena& arena, const Plan& plan, const Weights* weights, const Layout& layout);

  // Adds `factor` times the penalties of the weights before the head to penalty_total(). With an
  // empty layout, those are all the weights.
  void count_penalties(Team& team, double factor) const;
  double penalty_total() const;

  // `factor` times a piece's share of the head's penalties, from the weights that it works with.
  double head_penalty(const Weights* weights, Index piece, Index pieces, double factor) const;

  // Adds the penalties' gradients to the stored ones.
  void add_penalty_gradients(Team& team) const;

  // Scales the stored gradients to a norm within `limit`, passes them to `update`, and adds `rows`
  // times their first norm to `norms`. Stops the team if that is not finite.
  void clip_and_update(Team& team, double limit, const Sink& update, Index rows,
                       double& norms) const;

 private:
  struct Patch;
  template <class Work>
  void each_patch(const Team& team, Index part, const Work& work) const;

  const Weights* const weights_;
  int first_by_columns_, end_by_columns_;  // the parameters that products cut by columns
  int first_of_head_, end_of_head_;
  bool shares_head_;            // one of a single piece runs on the first thread
  bool has_penalties_ = false;  // before the head
  Index patches_ = 0;
  double *penalties_, *squares_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
