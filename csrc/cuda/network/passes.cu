#include "cuda/network/passes.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string_view>

#include "cuda/network/head.h"
#include "cuda/ops/column_sums.h"
#include "cuda/ops/elementwise.h"
#include "cuda/ops/normalization.h"
#include "cuda/ops/softmax.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

// Training needs no delta ahead of the first parameters.
int first_delta(const Plan& plan, const Sink& sink) {
  if (sink.stores) return 0;
  int stage = 0;
  while (stage < plan.stage_count && !(sink.training && plan.stages[stage].learns())) ++stage;
  return stage + 1;
}

void* data_at(const Tensor* parameters, int position) {
  return position == kAbsent ? nullptr : parameters[position].data;
}

Tensor by_position(const Tensor& x, Index positions) {
  return contiguous(x.data, x.dtype, x.rows * positions, x.cols / positions);
}

// The head and the early reading of operands have not run on a card, so they must be asked for.
bool wants_fusion() {
  const char* setting = std::getenv("FASTNN_CUDA_FUSE");
  return setting && std::string_view(setting) == "1";
}

}  // namespace

Passes::Passes(const Plan& plan, const Card& card, Sink sink)
    : plan_(plan),
      card_(card),
      sink_(sink),
      first_delta_(first_delta(plan, sink)),
      fuses_(wants_fusion()),
      values_(plan.stage_count + 1),
      deltas_(plan.stage_count + 1),
      kernels_(plan.stage_count) {}

Index Passes::width(int boundary) const {
  return boundary == 0 ? plan_.stages[0].inputs : plan_.stages[boundary - 1].outputs;
}

Tensor Passes::view(const Matrix& matrix, Index cols) const {
  return contiguous(matrix.data, plan_.dtype, batch_.rows, cols);
}

Activation Passes::activation_at(int boundary) const {
  return boundary == 0 ? Activation::linear : plan_.stages[boundary - 1].activation;
}

Tensor Passes::value_for(int s, int boundary) const {
  return by_position(value(boundary), plan_.stages[s].positions);
}

Tensor Passes::delta_for(int s, int boundary) const {
  return by_position(delta(boundary), plan_.stages[s].positions);
}

Packed* Passes::packed_for(int s, int reader, Matrix& matrix) {
  const bool same_shape =
      reader >= 0 && reader < last() && plan_.stages[reader].positions == plan_.stages[s].positions;
  return same_shape ? &matrix.packed : nullptr;
}

bool Passes::updates(const Stage& stage) const {
  return sink_.training && updates_in_product(stage, *sink_.training);
}

Embedding Passes::embedding(int s) const {
  const Stage& stage = plan_.stages[s];
  return {value(s), plan_.parameters[stage.kernel], stage.table, stage.outputs};
}

Matmul Passes::forward_product(int s) {
  const Stage& stage = plan_.stages[s];
  return {.a = value_for(s, s),
          .b = plan_.parameters[stage.kernel],
          .out = value_for(s, s + 1),
          .precision = plan_.precision,
          .finish = Finish::activate,
          .bias = data_at(plan_.parameters, stage.bias),
          .activation = stage.activation,
          .a_packed = &values_[s].packed,
          .b_packed = &kernels_[s],
          .out_packed = packed_for(s, s + 1, values_[s + 1])};
}

Matmul Passes::delta_product(int s) {
  return {.a = delta_for(s, s + 1),
          .b = transposed(plan_.parameters[plan_.stages[s].kernel]),
          .out = delta_for(s, s),
          .precision = plan_.precision,
          .finish = Finish::slope,
          .activation = activation_at(s),
          .activated = values_[s].data,
          .a_packed = &deltas_[s + 1].packed,
          .b_packed = &kernels_[s],
          .out_packed = packed_for(s, s - 1, deltas_[s])};
}

Matmul Passes::parameter_product(int s, const void* step) {
  const Stage& stage = plan_.stages[s];
  const Training* training = updates(stage) ? sink_.training : nullptr;
  const Tensor* outputs = training ? plan_.parameters : sink_.gradients;
  Matmul product{.a = transposed(value_for(s, s)),
                 .b = delta_for(s, s + 1),
                 .out = outputs[stage.kernel],
                 .precision = plan_.precision,
                 .finish = training ? Finish::update : Finish::gradient,
                 .bias = data_at(outputs, stage.bias),
                 .step = step,
                 .a_packed = &values_[s].packed,
                 .b_packed = &deltas_[s + 1].packed};
  if (!training) return product;
  product.rule = training->optimizer.rule;
  product.out_packed = &kernels_[s];
  for (int slot = 0; slot < slot_count(product.rule); ++slot) {
    product.slots[slot] = data_at(training->slots[slot], stage.kernel);
    product.bias_slots[slot] = data_at(training->slots[slot], stage.bias);
  }
  return product;
}

void Passes::lay_out(Arena& arena, std::initializer_list<Index> batch_sizes) {
  std::size_t workspace = 0;
  std::map<Packed*, std::size_t> packed;
  const auto measure = [&](const Matmul& product) {
    workspace = std::max(workspace, workspace_bytes(card_, product));
    std::size_t &a = packed[product.a_packed], &b = packed[product.b_packed];
    a = std::max(a, packed_bytes(card_, product, product.a));
    b = std::max(b, packed_bytes(card_, product, product.b));
  };
  for (const Index rows : batch_sizes) {
    if (rows == 0) continue;
    begin({rows});
    for (int s = 0; s < last(); ++s) {
      const Stage& stage = plan_.stages[s];
      const bool learns = stage.learns() && has_delta(s + 1);
      if (stage.kind == StageKind::dense) {
        measure(forward_product(s));
        if (has_delta(s)) measure(delta_product(s));
        if (learns) measure(parameter_product(s, nullptr));
      } else if (learns) {
        workspace = std::max(workspace, stage.kind == StageKind::affine
                                            ? column_sums_workspace(card_, value_for(s, s))
                                            : embedding_workspace(embedding(s)));
      }
    }
  }
  workspace_ = arena.take<char>(Index(workspace));
  for (const auto& [copy, bytes] : packed) {
    copy->data = bytes ? arena.take<char>(Index(bytes)) : nullptr;
  }
  for (int boundary = 1; boundary <= last(); ++boundary) {
    const Index bytes = std::max(batch_sizes) * width(boundary) * item_bytes(plan_.dtype);
    Matrix &value = values_[boundary], &delta = deltas_[boundary];
    if (!value.data) value.data = arena.take<char>(bytes);
    if (!delta.data && has_delta(boundary)) delta.data = arena.take<char>(bytes);
  }
}

void Passes::begin(const Batch& batch) {
  if (batch.rows != batch_.rows) forget_packed();
  batch_ = batch;
  known_delta_ = last();
  for (Matrix& matrix : values_) matrix.packed.fresh = false;
  for (Matrix& matrix : deltas_) matrix.packed.fresh = false;
}

void Passes::forget_packed() {
  for (Packed& kernel : kernels_) kernel.fresh = false;
}

void Passes::run(const Stream& stream, Matmul product) {
  product.operands_ready =
      fuses_ && last_output_ && last_output_ != product.a.data && last_output_ != product.b.data;
  multiply(stream, product, workspace_);
  last_output_ = product.out.data;
}

void Passes::push_forward(const Stream& stream, int s) {
  const Stage& stage = plan_.stages[s];
  if (stage.kind != StageKind::dense) note_other_launch();
  switch (stage.kind) {
    case StageKind::dense:
      return run(stream, forward_product(s));
    case StageKind::map:
      return activate(stream, stage.activation, value(s), stage.scale, stage.offset, value(s + 1));
    case StageKind::softmax:
      return softmax(stream, value_for(s, s), {}, value_for(s, s + 1));
    case StageKind::curve:
      return activate(stream, stage.curve, value(s), 1, kNoOffset, value(s + 1));
    case StageKind::dropout:
      return drop(stream, stage, batch_.noise, value(s), Activation::linear, {}, value(s + 1));
    case StageKind::normalize:
      return normalize(stream, stage, value(s), {}, value(s + 1), batch_.bad_features);
    case StageKind::standardize:
      return standardize(stream, stage.epsilon, value_for(s, s), value_for(s, s + 1));
    case StageKind::affine:
      return scale_columns(stream, value_for(s, s), plan_.parameters[stage.kernel].data,
                           data_at(plan_.parameters, stage.bias), value_for(s, s + 1));
    case StageKind::embedding:
      return embed(stream, embedding(s), value(s + 1), batch_.bad_features);
  }
}

// From the delta after stage `s` to the one before it. The cases that return have applied the slope
// of the activation there.
void Passes::pull_back(const Stream& stream, int s) {
  const Stage& stage = plan_.stages[s];
  const Activation activation = activation_at(s);
  if (stage.kind != StageKind::dense) note_other_launch();
  switch (stage.kind) {
    case StageKind::dense:
      return run(stream, delta_product(s));
    case StageKind::map:
      return apply_slope(stream, activation, value(s), delta(s + 1), stage.scale, delta(s));
    case StageKind::dropout:
      return drop(stream, stage, batch_.noise, delta(s + 1), activation, value(s), delta(s));
    case StageKind::standardize:
      return standardize_slope(stream, stage.epsilon, activation, value_for(s, s),
                               delta_for(s, s + 1), delta_for(s, s));
    case StageKind::softmax:
      softmax_slope(stream, value_for(s, s + 1), delta_for(s, s + 1), delta_for(s, s));
      break;
    case StageKind::curve:
      activation_gradient(stream, stage.curve, value(s), delta(s + 1), delta(s));
      break;
    case StageKind::normalize:
      normalize(stream, stage, value(s), delta(s + 1), delta(s), nullptr);
      break;
    case StageKind::affine:
      scale_columns(stream, delta_for(s, s + 1), plan_.parameters[stage.kernel].data, nullptr,
                    delta_for(s, s));
      break;
    case StageKind::embedding:
      embedding_slope(stream, embedding(s), delta(s + 1), delta(s));
      break;
  }
  if (activation == Activation::linear) return;
  apply_slope(stream, activation, value(s), delta(s), 1, delta(s));
}

// Stores or applies the gradients of stage `s`'s parameters.
void Passes::finish_parameters(const Stream& stream, int s, const void* step) {
  const Stage& stage = plan_.stages[s];
  if (!stage.learns()) return;
  if (stage.kind == StageKind::dense) {
    // The caller goes on to change the kernel by a stored gradient.
    if (!updates(stage)) kernels_[s].fresh = false;
    return run(stream, parameter_product(s, step));
  }
  note_other_launch();
  const Tensor& gradient = sink_.gradients[stage.kernel];
  if (stage.kind == StageKind::embedding) {
    return embedding_gradient(stream, embedding(s), delta(s + 1), gradient, workspace_);
  }
  column_sums(stream, delta_for(s, s + 1), value_for(s, s), gradient, workspace_);
  column_sums(stream, delta_for(s, s + 1), {}, sink_.gradients[stage.bias], workspace_);
}

void Passes::forward(const Stream& stream) {
  note_other_launch();
  for (int s = 0; s < last(); ++s) push_forward(stream, s);
}

Index Passes::forward_and_score(const Stream& stream, Scoring scoring) {
  const int top = last() - 1;
  const Stage& stage = plan_.stages[top];
  scoring.predictions = value(last());
  scoring.gradient = delta(last());
  scoring.activation = activation_at(last());
  for (int s = 0; s < top; ++s) push_forward(stream, s);
  if (fuses_ && stage.kind == StageKind::dense && stage.positions == 1 && has_delta(last()) &&
      is_plain(scoring.objective, scoring.weights) && suits_head(card_, forward_product(top))) {
    known_delta_ = top;
    const Matmul back = delta_product(top);
    return run_head(stream, forward_product(top), scoring, has_delta(top) ? &back : nullptr);
  }
  push_forward(stream, top);
  return score(stream, scoring);
}

void Passes::take_gradient(const Stream& stream, const Tensor& gradient) {
  if (!has_delta(last())) return;
  apply_slope(stream, activation_at(last()), value(last()), gradient, 1, delta(last()));
}

// Every delta comes before the update of the kernel that it reads. The updates may go in any order,
// so they take one in which no launch needs the one before it, and all can overlap: the last layer
// while the first delta is still being written, then upwards from the first layer, whose kernel
// the next step needs soonest.
void Passes::backward(const Stream& stream, const void* step) {
  note_other_launch();
  int top = last() - 1;
  for (int s = known_delta_ - 1; s >= first_delta_; --s) pull_back(stream, s);
  if (first_delta_ < top) finish_parameters(stream, top--, step);
  for (int s = 0; s <= top; ++s) finish_parameters(stream, s, step);
}

RowCost row_cost(const Plan& plan) {
  Index numbers = plan.stages[0].inputs, products = 0;
  for (int s = 0; s < plan.stage_count; ++s) {
    const Stage& stage = plan.stages[s];
    numbers += stage.outputs;
    if (stage.kind == StageKind::dense) products += stage.inputs / stage.positions * stage.outputs;
  }
  // Moving a number takes about as long as 64 multiply-adds.
  return {numbers * item_bytes(plan.dtype), products + 64 * numbers};
}

}  // namespace fastnn::cuda
