#include "cpu/schedule/partials.h"

namespace fastnn::cpu::FASTNN_BUILD {

Partials::Partials(Arena& arena, const Stages& head, const Layout& layout, bool has_copies)
    : head_(head),
      count_(head.plan.parameter_count),
      pieces_(layout.pieces),
      first_(count_),
      returns_weights_(has_copies && pieces_ > 1 && pieces_ <= layout.threads &&
                       !layout.stores_gradients) {
  for (int i = head.last - 1; i >= head.first && !layout.is_one_block(); --i) {
    const Stage& stage = head.plan.stages[i];
    if (stage.learns()) first_ = stage.kernel;
    returns_weights_ &= stage.kind != StageKind::embedding;
  }
  for (int p = first_; p < count_; ++p) size_ += rows(p) * padded_stride(cols(p));
  if (first_ == count_) return;
  spacing_ = round_up(size_, 2 * kLineLength) + kThreadGap;
  const Index exchanged = (1 + returns_weights_) * pieces_;
  const Index buffers = exchanged + returns_weights_ * pieces_;
  // The runs' weights are one more buffer, with gaps between the runs, and so is each slot.
  const Index kept = spacing_ + (pieces_ - 1) * kThreadGap;
  const Index room = exchanged * spacing_ + returns_weights_ * (1 + kMaxSlots) * kept;
  Real* const memory = arena.take<Real>(room + kThreadGap) + kThreadGap;
  gradients_ = arena.take<Matrix>(buffers * count_);
  weights_ = arena.take<Weights>(buffers * count_);
  for (Index b = 0; b < buffers; ++b) {
    Real* next = memory + least(b, exchanged) * spacing_ + greatest(0, b - exchanged) * kThreadGap;
    for (int p = 0; p < count_; ++p) {
      Weights& weights = weights_[b * count_ + p] = head.weights[p];
      if (p < first_ || weights.frozen) continue;
      weights.value.data = next;
      for (int s = 0; s < kMaxSlots && b >= exchanged; ++s) {
        if (weights.slots[s]) weights.slots[s] = next + (1 + s) * kept;
      }
      gradients_[b * count_ + p] = {next, padded_stride(cols(p)), 1, 0, true};
      next += rows(p) * padded_stride(cols(p));
    }
  }
}

const Weights* Partials::weights(Turn turn, Index piece) const {
  if (!turn.has_weights) return head_.weights;
  const Index at = place(1 - turn.side, piece);
  const Real* const memory = gradients_[at + first_].data;
  prefetch(memory, memory + least(size_, 512 * kLineLength));
  return weights_ + at;
}

Sink Partials::sink(Turn turn, Index piece, bool starts_piece) const {
  if (!gradients_) return {};
  return {starts_piece ? Finish::activate : Finish::add, gradients_ + place(turn.side, piece)};
}

template <class Use>
void Partials::each_in_run(Index run, Index runs, const Use& use) const {
  const Span numbers(size_, run, runs);
  Index start = 0;
  for (int p = first_; p < count_; ++p) {
    const Index stride = padded_stride(cols(p)), end = start + rows(p) * stride;
    const auto row_from = [&](Index at) {
      return at <= start ? 0 : at >= end ? rows(p) : ceil_div(at - start, stride);
    };
    const Index first = row_from(numbers.first), last = row_from(numbers.first + numbers.count);
    if (first < last) use(p, first, last - first);
    start = end;
  }
}

void Partials::copy_run(const Weights* to, const Weights* from, Index run) const {
  each_in_run(run, pieces_, [&](int p, Index first, Index count) {
    const auto move = [&](Real* target, Real* source) {
      copy(to[p].stored(target).from(first), from[p].stored(source).from(first), count, cols(p));
    };
    move(to[p].value.data, from[p].value.data);
    for (int s = 0; s < kMaxSlots && to[p].slots[s]; ++s) move(to[p].slots[s], from[p].slots[s]);
  });
}

void Partials::apply(Team& team, Turn& turn, Index pieces, const Sink& sink) const {
  if (first_ == count_) return;
  const bool returns = returns_weights_ && team.size > 1;
  const bool is_warm = returns || team.size == 1;  // no other core holds what the update writes
  const Index runs = returns ? pieces_ : team.size;
  const Matrix* const gradients = gradients_ + place(turn.side, 0);
  team.each(runs, [&](Index run) {
    const Weights* const weights = returns ? weights_ + place(kKept, run) : head_.weights;
    if (returns && !turn.has_weights) copy_run(weights, head_.weights, run);
    // The hardware's prefetcher is slow to start.
    for (Index piece = 0; returns && piece < pieces; ++piece) {
      const Real* const first = gradients[first_].data + piece * spacing_;
      const Span span(size_, run, runs);
      prefetch(first + span.first, first + span.first + least(span.count, 48 * kLineLength));
    }
    each_in_run(run, runs, [&](int p, Index first, Index count) {
      const Epilogue epilogue = sink.epilogue(weights, p);
      if (is_warm && epilogue.kind == Finish::update && epilogue.out.padded) {
        update_by_sum(epilogue, gradients[p], spacing_, pieces, first, count, cols(p), returns);
      } else {
        finish_sum(epilogue, gradients[p], spacing_, pieces, first, count, cols(p), true);
      }
    });
  });
  if (returns) turn = {1 - turn.side, true};
}

void Partials::settle(Team& team, Turn turn) const {
  if (!turn.has_weights) return;
  team.each(pieces_,
            [&](Index run) { copy_run(head_.weights, weights_ + place(kKept, run), run); });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
