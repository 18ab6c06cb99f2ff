// One epoch, as groups of steps. One launch gathers the rows of a whole group and one closes it, so
// a step is only its products and its loss. Every full group makes the same launches with the same
// arguments, since what differs is in the Ledger; a graph replays them.
#include <optional>

#include "cuda/network/ledger.h"
#include "cuda/network/network.h"
#include "cuda/network/passes.h"
#include "cuda/ops/gather.h"
#include "cuda/ops/parameters.h"
#include "cuda/pacer.h"
#include "cuda/persistent/persistent.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

// A group's rows should stay in the L2 cache, and it should be short enough to answer Ctrl-C.
constexpr Index kGroupBytes = Index(16) << 20;
constexpr Index kGroupOperations = Index(1) << 33;
// Building a graph costs about as much as launching its kernels this many times.
constexpr Index kReplaysToPay = 3;

template <class T>
class Epoch {
 public:
  Epoch(const Context& context, const Card& card, const Plan& plan, const Examples& examples,
        const Objective& objective, const Training& training)
      : plan_(plan),
        examples_(examples),
        objective_(objective),
        training_(training),
        passes_(plan, card, {.training = &training}) {
    const Index batch = training.batch_size;
    const Index row_bytes = passes_.width(0) * Index(sizeof(T)) + target_bytes(examples);
    const Index fitting =
        least(kGroupBytes / row_bytes, kGroupOperations / row_cost(plan).operations) / batch;
    const Index steps =
        least(greatest(fitting, 1), least(kMaxGroup, ceil_div(examples.count, batch)));
    group_rows_ = least(steps * batch, examples.count);
    allocate(context, [&](Arena& arena) {
      ledger_ = arena.take<Ledger<T>>(1);
      scores_ = arena.take<Score>(steps * most_scores(card, batch, passes_.width(passes_.last())));
      features_ = arena.take<T>(group_rows_ * passes_.width(0));
      targets_ = arena.take<char>(group_rows_ * target_bytes(examples));
      passes_.lay_out(arena, {batch, examples.count % batch});
    });
  }

  Outcome run(const Context& context, const Stream& stream) {
    fill_zero(stream, ledger_, sizeof *ledger_);
    turn_page(stream, ledger_, training_, 0, scores_, 0);
    // Steps so long that a group holds only one leave the host plenty of time to launch them.
    const bool replay =
        group_rows_ > training_.batch_size && examples_.count / group_rows_ > kReplaysToPay;
    std::optional<Graph> graph;
    Pacer pacer(context);
    for (Index first = 0; first < examples_.count; first += group_rows_) {
      const Index rows = least(group_rows_, examples_.count - first);
      // The card works on the first group while the graph is built.
      if (replay && first == group_rows_) {
        passes_.forget_packed();
        graph.emplace(stream.card, [&](const Stream& recorder) { enqueue_group(recorder, rows); });
      }
      if (first > 0 && !pacer.proceed(stream, first)) break;
      if (graph && rows == group_rows_) {
        graph->replay(stream);
      } else {
        enqueue_group(stream, rows);
      }
    }
    find_non_finite_parameters(stream, plan_, &ledger_->tally.diverged);
    return read_outcome(stream, &ledger_->tally, pacer.interrupted());
  }

 private:
  void enqueue_group(const Stream& stream, Index rows) {
    const Index batch = training_.batch_size;
    gather(stream, plan_, examples_,
           {.progress = &ledger_->position,
            .features = contiguous(features_, plan_.dtype, rows, passes_.width(0)),
            .targets = targets_,
            .bad_features = ledger_->bad_features,
            .rows_per_flag = batch});
    passes_.note_other_launch();
    Index scored = 0;
    for (int step = 0; step * batch < rows; ++step) {
      scored += enqueue_step(stream, step, least(batch, rows - step * batch), scores_ + scored);
    }
    turn_page(stream, ledger_, training_, rows, scores_, scored);
  }

  // Returns how many scores it writes.
  Index enqueue_step(const Stream& stream, int step, Index rows, Score* scores) {
    const Index first = step * training_.batch_size;
    StepState<T>* state = ledger_->steps + step;
    const Guard guard{ledger_->bad_features + step, step ? &state[-1].skip : nullptr, &state->skip};
    passes_.set_value(0, features_ + first * passes_.width(0));
    passes_.begin(rows);
    return passes_.train(stream,
                         {.objective = objective_,
                          .targets = gathered_targets(examples_, targets_, first, rows),
                          .scores = scores,
                          .guard = guard},
                         state);
  }

  const Plan& plan_;
  const Examples& examples_;
  const Objective& objective_;
  const Training& training_;
  Passes passes_;
  Index group_rows_;
  Ledger<T>* ledger_;
  Score* scores_;
  T* features_;
  char* targets_;
};

}  // namespace

Outcome train(const Context& context, const Plan& plan, const Examples& examples,
              const Objective& objective, const Training& training) {
  const CallerStream stream(context);
  if (auto outcome = train_persistent(context, stream, plan, examples, objective, training)) {
    return *outcome;
  }
  return with_float(plan.dtype, [&]<class T>(T) {
    return Epoch<T>(context, stream.card, plan, examples, objective, training).run(context, stream);
  });
}

}  // namespace fastnn::cuda
