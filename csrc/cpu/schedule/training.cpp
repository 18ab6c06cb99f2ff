// An epoch. Nothing is allocated inside a step.
#include "cpu/schedule/entries.h"
#include "cpu/schedule/partials.h"
#include "cpu/schedule/pass.h"
#include "cpu/schedule/survey.h"
#include "cpu/schedule/working_set.h"
#include "cpu/thread_trial.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Hands a block's row numbers and outputs to the caller's own loss.
void hand_over(const OwnLoss& arrays, const Block& block, const Matrix& outputs) {
  const Index start = block.buffers.origin.row, count = block.numbers.count;
  __builtin_memcpy(static_cast<Index*>(arrays.rows.data) + start, block.numbers.rows,
                   count * sizeof(Index));
  copy(view(arrays.predictions).from(start), outputs, count, arrays.predictions.cols);
}

}  // namespace

Outcome entries::train(const Context& context, const Plan& plan, const Examples& examples,
                       const Objective& objective, const Training& training) {
  Arena arena;
  const Index batch = training.batch_size, steps = ceil_div(examples.count, batch);
  const Layout layout = layout_training(plan, examples, objective, training);
  const WorkingSet working_set(arena, plan, &training, layout, steps);
  const Pass pass(arena, plan, working_set.weights(), examples, layout, true);
  const Survey survey(arena, plan, working_set.weights(), layout);
  const bool fused = layout.is_one_block(), has_own_loss = objective.loss == Loss::own;
  const Partials partials(arena, pass.head, layout, working_set.has_copies());
  Scores& extra = *arena.take<Scores>(1) = {};  // what no block knows

  const auto call_own_loss = [&](Team& team, Index rows) {
    const double loss = context.own_loss(context.caller, rows);
    if (!__builtin_isfinite(loss)) return team.stop(Status::diverged);
    extra.loss += loss * double(rows);
    const Stage& last = plan.stages[plan.stage_count - 1];
    const OwnLoss& arrays = training.own_loss;
    if (pass.last_delta())
      apply_slope(last.activation, view(arrays.predictions), view(arrays.gradient),
                  pass.last_delta(), rows, last.outputs);
    pass.hand_back(0, rows);
  };

  const auto take_step = [&](const Crew& crew, Index step, Partials::Turn& turn) {
    Team& team = crew.team;
    const Index first = step * batch, rows = least(batch, examples.count - first);
    const auto coefficients = math::coefficients<Real>(training.optimizer, step);
    const Sink update{Finish::update, nullptr, training.optimizer.rule, &coefficients};
    const Sink sink = layout.stores_gradients ? Sink{Finish::activate} : update;
    const double penalty_factor = coefficients.penalty * double(rows);
    survey.count_penalties(team, penalty_factor);
    const Index pieces = pass.forward(
        crew, first, rows, plan.noise + step,
        [&](Index piece) { return partials.weights(turn, piece); },
        [&](const Block& block) {
          if (!pass.score_block(block, objective, rows)) return team.stop(Status::diverged);
          if (block.starts_piece) {
            pass.tally(block).penalty +=
                survey.head_penalty(block.head.weights, block.piece, block.pieces, penalty_factor);
          }
          if (has_own_loss)
            hand_over(training.own_loss, block, block.buffers.values[plan.stage_count]);
          block.head.backward(block.crew, block.buffers, block.numbers.count,
                              fused ? sink : partials.sink(turn, block.piece, block.starts_piece));
          if (!has_own_loss) pass.hand_back(block.buffers.origin.row, block.numbers.count);
        });
    if (has_own_loss) team.on_caller([&] { call_own_loss(team, rows); });
    partials.apply(team, turn, pieces, sink);
    pass.backward_body(crew, rows, sink);
    if (layout.stores_gradients)
      survey.clip_and_update(team, training.clip_norm, update, rows, extra.gradient_norm);
    team.rows_done = first + rows;
  };

  Status status = Status::ok;
  ThreadTrial trial(layout.threads, steps, 3 * pass_cycles(plan, 0, plan.stage_count, batch));
  // Answering the caller reads the clock, which is slow beside the shortest steps.
  const Index unchecked = layout.is_brief ? 7 : 0;
  while (status == Status::ok && trial.next_stretch()) {
    status = run_team({trial.threads, true, &context}, [&](Team& team) {
      Workspace workspace(pass.scratch(team));
      const Crew crew(team, workspace);
      const Index first = trial.first, end = trial.end;
      team.rows_done = first * batch;
      if (first == 0) working_set.load(crew);
      Partials::Turn turn;
      for (Index step = first; step < end; ++step) {
        if (step & unchecked ? team.has_stopped() : !team.keep_going()) break;
        take_step(crew, step, turn);
        if (team.thread == 0) trial.step_done();
      }
      partials.settle(team, turn);
      if (end == steps) working_set.store(crew);
    });
  }
  Scores scores = pass.scores();
  scores += extra;
  scores.penalty += survey.penalty_total();
  return {status == Status::ok && !__builtin_isfinite(scores.loss + scores.penalty)
              ? Status::diverged
              : status,
          scores};
}

}  // namespace fastnn::cpu::FASTNN_BUILD
