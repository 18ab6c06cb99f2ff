// The parameters, and any optimizer state, during one call.
//
// A long call works on copies in the layout that the kernels like: a wide kernel in contiguous
// strips, a narrow one transposed, all rows aligned and padded. A short call works on the
// caller's arrays, as does every embedding. The results are the same.
#pragma once

#include "cpu/schedule/layout.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

enum class Order { rows, strips, transposed };

class WorkingSet {
 public:
  // `training` is null for inference. Each thread will read the weights about `uses` times.
  WorkingSet(Arena& arena, const Plan& plan, const Training* training, const Layout& layout,
             Index uses);

  FASTNN_INLINE const Weights* weights() const { return weights_; }

  FASTNN_INLINE bool has_copies() const { return has_copies_; }

  void load(const Crew& crew) const;

  // Writes the copies back, and stops the team if a parameter is not finite.
  void store(const Crew& crew) const;

 private:
  // Gives an entry its slots and its gradient, and if `is_copy` new memory in that order.
  void prepare(Arena& arena, const Layout& layout, int entry, Order order, bool is_copy);
  // Cuts a kernel into `count` entries, by its inputs or by its outputs, and prepares each.
  void prepare_portions(Arena& arena, const Layout& layout, int parameter, int count,
                        bool by_inputs);
  void prepare_halves(Arena& arena, const Layout& layout, int stage, Halving cut);
  void transfer(const Crew& crew, bool to_caller) const;

  const Plan& plan_;
  const Training* const training_;
  const int slots_;
  Weights* const weights_;
  int entries_;
  const bool has_copies_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
