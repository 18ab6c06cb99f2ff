// Predicting and evaluating.
#include "cpu/schedule/entries.h"
#include "cpu/schedule/pass.h"
#include "cpu/schedule/survey.h"
#include "cpu/schedule/working_set.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Calls `use(pass, block)` for every block of the examples.
template <class Use>
Outcome infer(const Context& context, const Plan& plan, const Examples& examples,
              const Matrix& results, const Use& use) {
  Arena arena;
  const Layout layout = layout_inference(plan, examples);
  const Index uses = examples.count / (layout.body ? layout.batch : layout.block * layout.threads);
  const WorkingSet working_set(arena, plan, nullptr, layout, uses);
  const Pass pass(arena, plan, working_set.weights(), examples, layout, false, results);
  const Status status = run_team({layout.threads, false, &context}, [&](Team& team) {
    Workspace workspace(pass.scratch(team));
    working_set.load({team, workspace});
    for (Index first = 0; first < examples.count; first += layout.batch) {
      if (first && !team.keep_going()) break;
      pass.forward(
          {team, workspace}, first, least(layout.batch, examples.count - first), 0,
          [&](Index) { return working_set.weights(); },
          [&](const Block& block) { use(pass, block); });
    }
  });
  return {status, pass.scores()};
}

}  // namespace

Outcome entries::predict(const Context& context, const Plan& plan, const Examples& examples,
                         const Tensor& out) {
  return infer(context, plan, examples, view(out), [&](const Pass&, const Block& block) {
    const Matrix to = view(out).from(block.numbers.first),
                 &from = block.buffers.values[plan.stage_count];
    if (to.data != from.data)
      copy(to, from, block.numbers.count, out.cols);  // only if there is no head
  });
}

Outcome entries::evaluate(const Context& context, const Plan& plan, const Examples& examples,
                          const Objective& objective) {
  Outcome outcome = infer(context, plan, examples, {}, [&](const Pass& pass, const Block& block) {
    pass.score_block(block, objective, examples.count);
  });
  Arena arena;
  const Survey survey(arena, plan, view_weights(arena, plan), {});
  run_team({1, false, nullptr},
           [&](Team& team) { survey.count_penalties(team, double(examples.count)); });
  outcome.scores.penalty = survey.penalty_total();
  return outcome;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
