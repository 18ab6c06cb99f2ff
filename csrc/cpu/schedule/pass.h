// Carries batches through a network as a Layout says. Prediction, evaluation and training differ
// only in what they do with each block of outputs.
#pragma once

#include "cpu/kernels/gather.h"
#include "cpu/schedule/layout.h"
#include "cpu/schedule/slices.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Gathers the features at `rows` positions from `first`, and stops the team if any is not finite.
// Each thread passes `numbers` of its own.
void gather_batch(const Crew& crew, const Plan& plan, const Examples& examples, Index first,
                  Index rows, const Buffers& out, RowNumbers& numbers);

// Some rows of a batch, just after their forward pass through the head.
struct Block {
  Crew crew;
  Stages head;
  Buffers buffers;
  Index piece, pieces;
  bool starts_piece;

  const RowNumbers& numbers;
};

class Pass {
 public:
  const Layout layout;
  const Stages body, head;

  // `results` is optional, and has a row for each example. A head puts its outputs there.
  Pass(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
       const Layout& layout, bool with_deltas, const Matrix& results = {});

  FASTNN_INLINE Real* scratch(const Team& team) const { return scratch_.of(team); }

  // Runs the `rows` positions from `first` forward, and calls `use(block)` for each block. Returns
  // the number of pieces, which is less than the layout's only if the rows are fewer.
  // `weights_of(piece)` gives the weights for the head.
  template <class WeightsOf, class Use>
  Index forward(const Crew& crew, Index first, Index rows, std::uint64_t noise,
                const WeightsOf& weights_of, const Use& use) const {
    Lane& lane = lanes_[crew.team.thread];
    lane.body.origin.noise = lane.head.origin.noise = noise;
    if (layout.body) forward_body(crew, first, rows);
    const Index pieces = least(layout.pieces, rows);
    crew.team.each(pieces, [&](Index piece) {
      const Span span(rows, piece, pieces);
      const Stages stages{head.plan, weights_of(piece), head.first, head.last};
      const Index blocks = ceil_div(span.count, layout.block);
      for (Index b = 0; b < blocks && (b == 0 || crew.team.keep_going()); ++b) {
        const Span part(span.count, b, blocks);
        const Index start = span.first + part.first;
        lane.head.origin.row = start;
        RowNumbers& numbers = lane.numbers[lane.next];
        lane.next ^= 1;
        numbers.find(examples_, first + start, part.count);
        const Block block{crew.alone(), stages, lane.head, piece, pieces, b == 0, numbers};
        if (forward_block(block, first, rows)) use(block);
      }
    });
    return pieces;
  }

  // Adds the block's score to its piece's, and returns whether its loss is finite. With deltas,
  // also starts the backward pass for the mean over `batch` rows.
  bool score_block(const Block& block, const Objective& objective, Index batch) const;

  void backward_body(const Crew& crew, Index rows, const Sink& sink) const;

  // The delta at the end of the body. Call `hand_back` for the rows of it that have been written.
  FASTNN_INLINE const Matrix& last_delta() const {
    return layout.head_sums_slices() ? slices_.delta() : shared_.deltas[layout.body];
  }
  FASTNN_INLINE void hand_back(Index start, Index rows) const {
    if (layout.head_sums_slices()) slices_.hand_back(start, rows);
  }

  // The scores of the block's piece, and of all pieces.
  FASTNN_INLINE Scores& tally(const Block& block) const { return tallies_[block.piece].scores; }
  Scores scores() const;

 private:
  // One thread's buffers. Those of the body lead to memory that all share.
  struct alignas(128) Lane {
    Buffers body, head;
    TargetBuffers targets;
    RowNumbers numbers[2];  // of the current block, and of the one that is being fetched
    int next;
    RowNumbers batches[2];  // the same for the body
    LineList lines;
  };
  struct alignas(128) Tally {
    Scores scores;
  };

  void forward_body(const Crew& crew, Index first, Index rows) const;
  bool forward_block(const Block& block, Index first, Index rows) const;

  // Points the lookahead at the rows that this thread should gather after the first `done` of the
  // batch of `rows` from `first`.
  void prepare_next(const Crew& crew, Index first, Index rows, Index done) const;

  const Examples& examples_;
  const Matrix results_;
  const Scratch scratch_;
  const Buffers shared_;  // the body's
  const Slices slices_;
  Lane* lanes_;
  Tally* tallies_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
