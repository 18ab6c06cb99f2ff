// An epoch. Nothing is allocated inside a step.
#include "cpu/schedule/entries.h"
#include "cpu/schedule/pass.h"
#include "cpu/schedule/working_set.h"
#include "cpu/thread_trial.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Each piece's gradient of the head's parameters, and the update that sums them.
class PartialGradients {
 public:
  PartialGradients(Arena& arena, const Stages& head, Index pieces)
      : head_(head), count_(head.plan.parameter_count), first_(count_) {
    for (int i = head.last - 1; i >= head.first; --i) {
      if (head.plan.stages[i].kernel != kAbsent) first_ = head.plan.stages[i].kernel;
    }
    for (int p = first_; p < count_; ++p) spacing_ += rows(p) * round_up(cols(p), kLanes);
    spacing_ = round_up(spacing_, 2 * kLineLength) + kThreadGap;
    Real* const memory = arena.take<Real>(pieces * spacing_ + kThreadGap) + kThreadGap;
    matrices_ = arena.take<Matrix>(pieces * count_);
    for (Index piece = 0; piece < pieces; ++piece) {
      Real* next = memory + piece * spacing_;
      for (int p = first_; p < count_; ++p) {
        const Index stride = round_up(cols(p), kLanes);
        matrices_[piece * count_ + p] = {next, stride, 1, 0, true};
        next += rows(p) * stride;
      }
    }
  }

  Sink sink(const Block& block) const {
    return {block.starts_piece ? Finish::activate : Finish::add, matrices_ + block.piece * count_};
  }

  void apply(Team& team, Index pieces, const Sink& update) const {
    if (first_ == count_) return;
    team.each(team.size, [&](Index part) {
      for (int p = first_; p < count_; ++p) {
        const Span span(rows(p), part, team.size);
        finish_sum(update.epilogue(head_.weights, p), matrices_[p], spacing_, pieces, span.first,
                   span.count, cols(p));
      }
    });
  }

 private:
  // The shape as it is stored.
  Index rows(int p) const {
    const Tensor& parameter = head_.plan.parameters[p];
    return head_.weights[p].is_transposed() ? parameter.cols : parameter.rows;
  }
  Index cols(int p) const {
    const Tensor& parameter = head_.plan.parameters[p];
    return head_.weights[p].is_transposed() ? parameter.rows : parameter.cols;
  }

  const Stages& head_;
  const int count_;
  int first_;  // the head's parameters are the last ones
  Index spacing_ = 0;
  Matrix* matrices_;
};

}  // namespace

Outcome entries::train(const Context& context, const Plan& plan, const Examples& examples,
                       const Objective& objective, const Training& training) {
  Arena arena;
  const Index batch = training.batch_size, steps = ceil_div(examples.count, batch);
  const Layout layout = layout_training(plan, examples, training);
  const WorkingSet working_set(arena, plan, &training, layout, steps);
  const Pass pass(arena, plan, working_set.weights(), examples, layout, true);
  const bool fused = layout.is_one_block();
  const PartialGradients partials(arena, pass.head, fused ? 0 : layout.pieces);

  const auto take_step = [&](const Crew& crew, Index step) {
    const Index first = step * batch, rows = least(batch, examples.count - first);
    const auto coefficients = math::coefficients<Real>(training.optimizer, step);
    const Sink update{Finish::update, nullptr, training.optimizer.rule, &coefficients};
    const Index pieces = pass.forward(crew, first, rows, [&](const Block& block) {
      if (!pass.score_block(block, objective, rows)) return crew.team.stop(Status::diverged);
      pass.head.backward(block.crew, block.buffers, block.numbers.count,
                         fused ? update : partials.sink(block));
    });
    if (!fused) partials.apply(crew.team, pieces, update);
    pass.backward_body(crew, rows, update);
    crew.team.rows_done = first + rows;
  };

  Status status = Status::ok;
  ThreadTrial trial(layout.threads, steps, 3 * pass_cycles(plan, 0, plan.stage_count, batch));
  while (status == Status::ok && trial.next_stretch()) {
    status = run_team({trial.threads, true, &context}, [&](Team& team) {
      Workspace workspace(pass.scratch(team));
      const Crew crew(team, workspace);
      const Index first = trial.first, end = trial.end;
      team.rows_done = first * batch;
      if (first == 0) working_set.load(crew);
      for (Index step = first; step < end && team.keep_going(); ++step) {
        take_step(crew, step);
        if (team.thread == 0) trial.step_done();
      }
      if (end == steps) working_set.store(crew);
    });
  }
  return pass.outcome(status);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
