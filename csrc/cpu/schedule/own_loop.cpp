// The forward and the backward pass as separate calls. The values live in the caller's arrays in
// between, so every stage runs on the whole batch.
#include "cpu/schedule/entries.h"
#include "cpu/schedule/pass.h"
#include "cpu/schedule/survey.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

Matrix* view_all(Arena& arena, const Tensor* tensors, int count) {
  Matrix* matrices = arena.take<Matrix>(count);
  for (int i = 0; i < count; ++i) matrices[i] = view(tensors[i]);
  return matrices;
}

}  // namespace

Outcome entries::forward(const Context& context, const Plan& plan, const Examples& examples,
                         const Tensor* values) {
  Arena arena;
  const Index rows = examples.count;
  const int threads = threads_for_steps(plan, pass_cycles(plan, 0, plan.stage_count, rows));
  const Scratch scratch(arena, threads, widest(plan));
  const Stages stages{plan, view_weights(arena, plan), 0, plan.stage_count};
  const Buffers buffers{view_all(arena, values, plan.stage_count + 1), nullptr, {plan.noise}};
  return {run_team({threads, false, &context}, [&](Team& team) {
    Workspace workspace(scratch.of(team));
    const Crew crew(team, workspace);
    RowNumbers numbers;
    gather_batch(crew, plan, examples, 0, rows, buffers, numbers);
    stages.forward(crew, buffers, rows);
  })};
}

void entries::backward(const Context& context, const Plan& plan, const Tensor* values,
                       const Tensor& gradient, const Tensor* gradients,
                       const Tensor& input_gradient) {
  Arena arena;
  const Index rows = gradient.rows;
  const int count = plan.stage_count;
  const int threads = threads_for_steps(plan, 2 * pass_cycles(plan, 0, count, rows));
  const Scratch scratch(arena, threads, widest(plan));
  Weights* const weights = view_weights(arena, plan);
  for (int p = 0; p < plan.parameter_count; ++p) weights[p].gradient = view(gradients[p]).data;
  const Stages stages{plan, weights, 0, count};
  const Survey survey(arena, plan, weights, {});
  const Buffers buffers{
      view_all(arena, values, count + 1), arena.take<Matrix>(count + 1), {plan.noise}};
  const Matrix& result = buffers.deltas[0] = view(input_gradient);
  for (int i = 1; i <= count; ++i)
    buffers.deltas[i] = {arena.take<Real>(rows * values[i].cols), values[i].cols};

  run_team({threads, true, &context}, [&](Team& team) {
    Workspace workspace(scratch.of(team));
    const Crew crew(team, workspace);
    crew.each_span(rows, double(gradient.cols) / kLanes, 1, [&](Index first, Index height) {
      apply_slope(plan.stages[count - 1].activation, buffers.values[count].from(first),
                  view(gradient).from(first), buffers.deltas[count].from(first), height,
                  gradient.cols);
    });
    stages.backward(crew, buffers, rows, {Finish::activate});
    survey.add_penalty_gradients(team);
    if (plan.scale == 1) return;
    const Index cols = input_gradient.cols;
    crew.each_span(rows, double(cols) / kLanes, 1, [&](Index first, Index height) {
      rescale(result.from(first), Real(plan.scale), 0, result.from(first), height, cols);
    });
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
