// The host's side: whether to use the persistent kernel, and an epoch as a few launches of it.
#include "cuda/persistent/persistent.h"

#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "cuda/kernel.cuh"
#include "cuda/network/ledger.h"
#include "cuda/ops/gather.h"
#include "cuda/ops/parameters.h"
#include "cuda/pacer.h"
#include "cuda/persistent/job.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace persistent {
namespace {

// The most features and targets that are gathered for one launch.
constexpr Index kGatheredBytes = Index(64) << 20;

// Works out which of `steps` steps the next launch may take, and their coefficients.
__global__ void __launch_bounds__(kMaxSteps)
    prepare_kernel(Agenda* agenda, Optimizer optimizer, Index steps_before, int steps) {
  __shared__ int first_bad;
  await_earlier_kernels();
  const int step = threadIdx.x;
  if (step == 0) first_bad = steps;
  __syncthreads();
  if (step < steps) {
    if (agenda->bad_steps[step]) atomicMin(&first_bad, step);
    agenda->coefficients[step] = math::coefficients<float>(optimizer, steps_before + step);
  }
  __syncthreads();
  if (step > 0) return;
  const bool stopped = agenda->tally.bad_features || agenda->tally.diverged;
  agenda->steps = stopped ? 0 : first_bad;
  agenda->bad_features = !stopped && first_bad < steps;
}

Job describe(const Layout& layout, const Plan& plan, const Examples& examples,
             const Objective& objective, const Training& training) {
  Job job{.target_floats = int(target_bytes(examples) / sizeof(float)),
          .labelled = examples.targets.dtype == DType::int64,
          .objective = objective,
          .rule = training.optimizer.rule,
          .slots = slot_count(training.optimizer.rule),
          .layout = layout};
  for (int l = 0; l < plan.stage_count; ++l) {
    const Stage& stage = plan.stages[l];
    for (int s = 0; s <= job.slots; ++s) {
      const Tensor* arrays = s ? training.slots[s - 1] : plan.parameters;
      job.arrays[l].kernel[s] = data_of<float>(arrays[stage.kernel]);
      if (stage.bias != kAbsent) job.arrays[l].bias[s] = data_of<float>(arrays[stage.bias]);
    }
  }
  return job;
}

// Takes all the memory that must start as zero bytes, from the agenda on.
void take_cleared(Arena& arena, Job& job) {
  const RowBlocks& rows = job.layout.rows;
  const TileBlocks& tiles = job.layout.tiles;
  const auto mailbox = [&](int size) { return Mailbox{arena.take<Quad>(2 * size), size}; };
  job.agenda = arena.take<Agenda>(1);
  job.scores = arena.take<Score>(rows.count * kWarps);
  job.parameters = mailbox(rows.parameters);
  job.gradients = mailbox(rows.count * rows.parameters);
  if (tiles.count == 0) return;
  job.deltas = mailbox(rows.count * rows.partials.count);
  job.partials = mailbox(rows.partials.senders * job.deltas.size);
}

Outcome run(const Context& context, const Stream& stream, const Layout& layout, const Plan& plan,
            const Examples& examples, const Objective& objective, const Training& training) {
  Job job = describe(layout, plan, examples, objective, training);
  const Index batch = training.full_batch_size, inputs = plan.stages[0].inputs;
  const Index fitting = kGatheredBytes / (batch * (inputs + job.target_floats) * sizeof(float));
  const Index most_rows = least(batch * least(greatest(fitting, 1), kMaxSteps), examples.count);
  std::size_t cleared;
  float *features, *targets;
  allocate(context, [&](Arena& arena) {
    take_cleared(arena, job);
    cleared = arena.used();
    job.features = features = arena.take<float>(most_rows * inputs);
    job.targets = targets = arena.take<float>(most_rows * job.target_floats);
  });
  fill_zero(stream, job.agenda, cleared);

  Pacer pacer(context);
  for (Index first = 0; first < examples.count; first += most_rows) {
    if (first > 0 && !pacer.proceed(stream, first)) break;
    job.count = int(least(most_rows, examples.count - first));
    job.steps_before = unsigned(first / batch);
    gather(stream, plan, examples,
           {.first = first,
            .features = contiguous(features, plan.dtype, job.count, inputs),
            .targets = targets,
            .bad_features = job.agenda->bad_steps,
            .rows_per_flag = batch});
    const int steps = int(ceil_div(job.count, batch));
    launch(stream, prepare_kernel, {.grid = 1, .block = unsigned(steps), .overlap = true},
           job.agenda, training.optimizer, first / batch, steps);
    launch_steps(stream, job);
  }
  Tally* tally = &job.agenda->tally;
  add_scores(stream, tally, job.scores, layout.rows.count * kWarps);
  find_non_finite_parameters(stream, plan, &tally->diverged);
  return read_outcome(stream, tally, pacer.interrupted());
}

}  // namespace
}  // namespace persistent

std::optional<Outcome> train_persistent(const Context& context, const Stream& stream,
                                        const Plan& plan, const Examples& examples,
                                        const Objective& objective, const Training& training) {
  const char* setting = std::getenv("FASTNN_CUDA_SCHEDULE");
  const std::string_view wanted = setting ? setting : "";
  if (wanted == "graph" || wanted.empty()) return {};
  if (wanted != "auto" && wanted != "persistent") {
    throw std::invalid_argument(
        "FASTNN_CUDA_SCHEDULE must be 'graph', 'persistent', 'auto' or empty");
  }
  if (!is_plain(objective, examples.weights.data) || training.clip_norm != 0) return {};
  const persistent::Shapes shapes{plan, training.full_batch_size,
                                  slot_count(training.optimizer.rule),
                                  examples.targets.dtype == DType::int64};
  const auto layout = choose_layout(stream.card, shapes);
  if (!layout || (wanted == "auto" && !beats_graph(stream.card, shapes, *layout))) return {};
  if (!fits(stream, *layout)) return {};
  return persistent::run(context, stream, *layout, plan, examples, objective, training);
}

}  // namespace fastnn::cuda
