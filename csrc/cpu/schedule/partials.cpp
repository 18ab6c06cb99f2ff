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
  for (int p = first_; p < count_; ++p) spacing_ += rows(p) * padded_stride(cols(p));
  if (first_ == count_) return;
  spacing_ = round_up(spacing_, 2 * kLineLength) + kThreadGap;
  const Index buffers = (1 + returns_weights_) * pieces_;
  Real* const memory = arena.take<Real>(buffers * spacing_ + kThreadGap) + kThreadGap;
  gradients_ = arena.take<Matrix>(buffers * count_);
  weights_ = arena.take<Weights>(buffers * count_);
  for (Index b = 0; b < buffers; ++b) {
    Real* next = memory + b * spacing_;
    for (int p = 0; p < count_; ++p) {
      Weights& weights = weights_[b * count_ + p] = head.weights[p];
      if (p < first_ || weights.frozen) continue;
      weights.value.data = next;
      gradients_[b * count_ + p] = {next, padded_stride(cols(p)), 1, 0, true};
      next += rows(p) * padded_stride(cols(p));
    }
  }
}

const Weights* Partials::weights(Turn turn, Index piece) const {
  if (!turn.has_weights) return head_.weights;
  const Index at = place(1 - turn.side, piece);
  const Real* const memory = gradients_[at + first_].data;
  prefetch(memory, memory + least(spacing_ - kThreadGap, 512 * kLineLength));
  return weights_ + at;
}

Sink Partials::sink(Turn turn, Index piece, bool starts_piece) const {
  if (!gradients_) return {};
  return {starts_piece ? Finish::activate : Finish::add, gradients_ + place(turn.side, piece)};
}

void Partials::apply(Team& team, Turn& turn, Index pieces, const Sink& sink) const {
  if (first_ == count_) return;
  const bool returns = returns_weights_ && team.size > 1;
  team.each(team.size, [&](Index part) {
    for (int p = first_; p < count_; ++p) {
      const Span span(rows(p), part, team.size);
      if (!span.count) continue;
      const Epilogue update = sink.epilogue(head_.weights, p);
      const auto gradient = [&](Index piece) { return gradients_[place(turn.side, piece) + p]; };
      finish_sum(update, gradient(0), spacing_, pieces, span.first, span.count, cols(p), !returns);
      for (Index piece = 0; returns && piece < pieces; ++piece) {
        copy(gradient(piece).from(span.first), update.out.from(span.first), span.count,
             round_up(cols(p), kLanes));
      }
    }
  });
  if (returns) turn = {1 - turn.side, true};
}

}  // namespace fastnn::cpu::FASTNN_BUILD
