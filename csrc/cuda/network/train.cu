// One epoch, as groups of steps. One launch gathers the rows of a whole group and one closes it, so
// a step is only its products and its loss. Every full group makes the same launches with the same
// arguments, since what differs is in the Ledger; a graph replays them.
//
// With the caller's own loss, the host takes part in every step, so each is a group of its own.
#include <cmath>
#include <optional>

#include "cuda/network/descent.h"
#include "cuda/network/ledger.h"
#include "cuda/network/network.h"
#include "cuda/network/passes.h"
#include "cuda/ops/elementwise.h"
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
        steps_(ceil_div(examples.count, training.batch_size)),
        descent_(plan, card, training),
        passes_(plan, card, {.training = &training, .gradients = descent_.gradients()}) {
    const Index batch = training.batch_size;
    const Index row_bytes = passes_.width(0) * Index(sizeof(T)) + target_bytes(examples);
    const Index fitting =
        least(kGroupBytes / row_bytes, kGroupOperations / row_cost(plan).operations) / batch;
    const Index steps = has_own_loss() ? 1 : least(greatest(fitting, 1), least(kMaxGroup, steps_));
    group_rows_ = least(steps * batch, examples.count);
    allocate(context, [&](Arena& arena) {
      ledger_ = arena.take<Ledger<T>>(1);
      descent_.lay_out(arena);
      const Index outputs = passes_.width(passes_.last());
      scores_ =
          arena.take<Score>(steps * (most_scores(card, batch, outputs) + descent_.most_scores()));
      features_ = arena.take<T>(group_rows_ * passes_.width(0));
      targets_ = arena.take<char>(group_rows_ * target_bytes(examples));
      weights_ = arena.take<T>(examples.weights.data ? group_rows_ : 0);
      passes_.lay_out(arena, {batch, examples.count % batch});
    });
  }

  Outcome run(const Context& context, const Stream& stream) {
    fill_zero(stream, ledger_, sizeof *ledger_);
    turn_page(stream, ledger_, training_, steps_, 0, scores_, 0);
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
      if (has_own_loss()) {
        const Status status = take_own_step(context, stream, rows);
        if (status != Status::ok) return {status};
      } else if (graph && rows == group_rows_) {
        graph->replay(stream);
      } else {
        enqueue_group(stream, rows);
      }
    }
    find_non_finite_parameters(stream, plan_, &ledger_->tally.diverged);
    Outcome outcome = read_outcome(stream, &ledger_->tally, pacer.interrupted());
    outcome.scores.loss += own_loss_;
    return outcome;
  }

 private:
  bool has_own_loss() const { return objective_.loss == Loss::own; }

  void gather_group(const Stream& stream, Index rows) {
    gather(stream, plan_, examples_,
           {.progress = &ledger_->position,
            .features = contiguous(features_, plan_.dtype, rows, passes_.width(0)),
            .targets = targets_,
            .weights = weights_,
            .row_numbers = has_own_loss() ? data_of<Index>(training_.own_loss.rows) : nullptr,
            .bad_features = ledger_->bad_features,
            .rows_per_flag = training_.batch_size});
    passes_.note_other_launch();
  }

  // Starts step number `step` of the group, and says how to score it.
  Scoring begin_step(int step, Index rows, Score* scores) {
    const Index first = step * training_.batch_size;
    StepState<T>* state = ledger_->steps + step;
    int* bad_features = ledger_->bad_features + step;
    passes_.set_value(0, features_ + first * passes_.width(0));
    passes_.begin({rows, {plan_.noise + step, &ledger_->steps_before}, bad_features});
    return {.objective = objective_,
            .targets = gathered_targets(examples_, targets_, first, rows),
            .weights = examples_.weights.data ? weights_ + first : nullptr,
            .scores = scores,
            .guard = {bad_features, step ? &state[-1].skip : nullptr, &state->skip}};
  }

  // All that follows the last delta. Returns how many scores it writes.
  Index finish_step(const Stream& stream, int step, Index rows, Score* scores) {
    StepState<T>* state = ledger_->steps + step;
    const Index scored = descent_.score_penalties(stream, state, rows, scores);
    passes_.backward(stream, state);
    if (descent_.updates_any()) passes_.note_other_launch();
    return scored + descent_.update(stream, state, rows, scores + scored);
  }

  void enqueue_group(const Stream& stream, Index rows) {
    const Index batch = training_.batch_size;
    gather_group(stream, rows);
    Index scored = 0;
    for (int step = 0; step * batch < rows; ++step) {
      const Index step_rows = least(batch, rows - step * batch);
      scored += passes_.forward_and_score(stream, begin_step(step, step_rows, scores_ + scored));
      scored += finish_step(stream, step, step_rows, scores_ + scored);
    }
    turn_page(stream, ledger_, training_, steps_, rows, scores_, scored);
  }

  Status take_own_step(const Context& context, const Stream& stream, Index rows) {
    const OwnLoss& own = training_.own_loss;
    gather_group(stream, rows);
    Scoring scoring = begin_step(0, rows, scores_);
    passes_.forward(stream);
    scoring.predictions = passes_.value(passes_.last());
    const bool measures = examples_.targets.data && (objective_.accuracy || objective_.errors);
    Index scored = measures ? score(stream, scoring) : 0;
    // A copy, since the caller's function may write to it.
    activate(stream, Activation::linear, scoring.predictions, 1, kNoOffset,
             contiguous(own.predictions.data, plan_.dtype, rows, scoring.predictions.cols));

    Ledger<T> seen;
    download(stream, &seen, ledger_, sizeof seen);
    if (seen.tally.diverged) return Status::diverged;
    if (seen.bad_features[0]) return Status::bad_features;
    const double loss = context.own_loss(context.caller, rows);
    if (!std::isfinite(loss)) return Status::diverged;
    own_loss_ += loss * double(rows);

    passes_.take_gradient(stream, own.gradient);
    scored += finish_step(stream, 0, rows, scores_ + scored);
    turn_page(stream, ledger_, training_, steps_, rows, scores_, scored);
    return Status::ok;
  }

  const Plan& plan_;
  const Examples& examples_;
  const Objective& objective_;
  const Training& training_;
  Index steps_;
  Descent<T> descent_;
  Passes passes_;
  Index group_rows_;
  Ledger<T>* ledger_;
  Score* scores_;
  T* features_;
  char* targets_;
  T* weights_;
  double own_loss_ = 0;  // the sum over the rows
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
