// Running a network without changing it: predict, evaluate, forward and backward.
#include "cuda/network/descent.h"
#include "cuda/network/ledger.h"
#include "cuda/network/network.h"
#include "cuda/network/passes.h"
#include "cuda/ops/elementwise.h"
#include "cuda/ops/gather.h"
#include "cuda/pacer.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

// Enough rows to fill the card, in whole tiles, within 256 MiB.
Index chunk_rows(const Plan& plan, Index count) {
  const Index rows = least(16384, greatest(1, (Index(256) << 20) / row_cost(plan).bytes));
  return least(count, rows > 128 ? rows / 128 * 128 : rows);
}

// Runs the examples forward, a chunk at a time. `values`, which is parallel to the boundaries,
// holds the matrices that the caller wants for all rows. `objective` is optional.
Outcome run_forward(const Context& context, const Plan& plan, const Examples& examples,
                    const Tensor* values, const Objective* objective) {
  const CallerStream stream(context);
  Passes passes(plan, stream.card);
  const int last = passes.last();
  const Index chunk = chunk_rows(plan, examples.count);
  const auto aim_at = [&](Index first) {
    for (int b = 0; b <= last; ++b) {
      if (values[b].data) passes.set_value(b, slice_rows(values[b], first, 0).data);
    }
  };
  aim_at(0);

  Tally* tally;
  Score* scores;
  char *targets, *weights;
  const Parameters penalized = objective ? penalized_kernels(plan) : Parameters{};
  const Index room = greatest(most_scores(stream.card, chunk, passes.width(last)),
                              sweep_blocks(stream.card, plan.dtype, penalized));
  allocate(context, [&](Arena& arena) {
    tally = arena.take<Tally>(1);
    scores = arena.take<Score>(objective ? room : 0);
    targets = arena.take<char>(chunk * target_bytes(examples));
    weights = arena.take<char>(chunk * weight_bytes(examples));
    if (!values[0].data) {
      passes.set_value(0, arena.take<char>(chunk * passes.width(0) * item_bytes(plan.dtype)));
    }
    passes.lay_out(arena, {chunk, examples.count % chunk});
  });
  fill_zero(stream, tally, sizeof(Tally));
  if (!penalized.empty()) {
    add_scores(stream, tally, scores,
               score_penalties(stream, plan.dtype, penalized, {examples.count, scores}));
  }

  Pacer pacer(context);
  for (Index first = 0; first < examples.count; first += chunk) {
    if (first > 0 && !pacer.proceed(stream, first)) break;
    const Index rows = least(chunk, examples.count - first);
    aim_at(first);
    passes.begin({rows, {.seed = plan.noise, .first_row = first}, &tally->bad_features});
    gather(stream, plan, examples,
           {.first = first,
            .features = passes.value(0),
            .targets = targets,
            .weights = weights,
            .bad_features = &tally->bad_features,
            .rows_per_flag = rows});
    passes.forward(stream);
    if (!objective) continue;
    const Index count = score(stream, {.objective = *objective,
                                       .predictions = passes.value(last),
                                       .targets = gathered_targets(examples, targets, 0, rows),
                                       .weights = examples.weights.data ? weights : nullptr,
                                       .scores = scores});
    add_scores(stream, tally, scores, count);
  }
  return read_outcome(stream, tally, pacer.interrupted());
}

}  // namespace

Outcome predict(const Context& context, const Plan& plan, const Examples& examples,
                const Tensor& out) {
  std::vector<Tensor> values(plan.stage_count + 1);
  values.back() =
      contiguous(out.data, plan.dtype, examples.count, plan.stages[plan.stage_count - 1].outputs);
  return run_forward(context, plan, examples, values.data(), nullptr);
}

Outcome evaluate(const Context& context, const Plan& plan, const Examples& examples,
                 const Objective& objective) {
  const std::vector<Tensor> values(plan.stage_count + 1);
  return run_forward(context, plan, examples, values.data(), &objective);
}

Outcome forward(const Context& context, const Plan& plan, const Examples& examples,
                const Tensor* values) {
  return run_forward(context, plan, examples, values, nullptr);
}

void backward(const Context& context, const Plan& plan, const Tensor* values,
              const Tensor& gradient, const Tensor* gradients, const Tensor& input_gradient) {
  const CallerStream stream(context);
  Passes passes(plan, stream.card, {.stores = true, .gradients = gradients});
  const int last = passes.last();
  const Activation activation = plan.stages[last - 1].activation;
  const Index rows = values[0].rows;
  for (int b = 0; b <= last; ++b) passes.set_value(b, values[b].data);
  passes.set_delta(0, input_gradient.data);
  if (activation == Activation::linear) passes.set_delta(last, gradient.data);
  allocate(context, [&](Arena& arena) { passes.lay_out(arena, {rows}); });

  passes.begin({rows, {.seed = plan.noise}});
  if (activation != Activation::linear) passes.take_gradient(stream, gradient);
  passes.backward(stream);
  add_penalty_gradients(stream, plan.dtype, penalized_kernels(plan, gradients));
  if (plan.scale != 1) {
    activate(stream, Activation::linear, input_gradient, plan.scale, kNoOffset, input_gradient);
  }
}

}  // namespace fastnn::cuda
