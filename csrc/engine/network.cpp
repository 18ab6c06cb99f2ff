#include "engine/network.h"

#include <stdexcept>

namespace fastnn {
namespace {

Stage make_stage(StageKind kind, Index inputs, Index outputs) {
  if (inputs < 1 || outputs < 1) throw std::invalid_argument("a layer needs at least one unit");
  return {kind, Activation::linear, inputs, outputs, kAbsent, kAbsent, 1, 0};
}

}  // namespace

Network::Network(Index inputs, DType dtype, Precision precision)
    : dtype_(dtype), precision_(precision), stages_{make_stage(StageKind::map, inputs, inputs)} {}

bool Network::is_identity() const {
  return stages_.size() == 1 && stages_[0].kind == StageKind::map &&
         stages_[0].activation == Activation::linear;
}

Stage& Network::append(StageKind kind, Index outputs) {
  const Stage stage = make_stage(kind, stages_.back().outputs, outputs);
  if (is_identity()) stages_.clear();
  return stages_.emplace_back(stage);
}

void Network::add_dense(Index units, bool use_bias) {
  Stage& stage = append(StageKind::dense, units);
  stage.kernel = parameter_count_++;
  if (use_bias) stage.bias = parameter_count_++;
}

void Network::add_activation(Activation activation) {
  if (activation == Activation::linear) return;
  const Stage last = stages_.back();
  if (last.kind == StageKind::softmax || last.activation != Activation::linear) {
    append(StageKind::map, last.outputs);
  }
  stages_.back().activation = activation;
}

void Network::add_softmax() { append(StageKind::softmax, stages_.back().outputs); }

void Network::add_rescaling(double scale, double offset) {
  if (is_identity()) {
    scale_ *= scale;
    offset_ = offset_ * scale + offset;
    return;
  }
  Stage& stage = append(StageKind::map, stages_.back().outputs);
  stage.scale = scale;
  stage.offset = offset;
}

std::vector<Index> Network::widths() const {
  std::vector<Index> widths{stages_[0].inputs};
  for (const Stage& stage : stages_) widths.push_back(stage.outputs);
  return widths;
}

Plan Network::plan(const std::vector<Tensor>& parameters) const {
  const auto fits = [&](int position, Index rows, Index cols) {
    if (position == kAbsent) return true;
    const Tensor& p = parameters[position];
    return p.dtype == dtype_ && p.rows == rows && p.cols == cols && p.row_stride == cols &&
           p.col_stride == 1;
  };
  bool valid = int(parameters.size()) == parameter_count_;
  for (const Stage& s : stages_) {
    valid = valid && fits(s.kernel, s.inputs, s.outputs) && fits(s.bias, 1, s.outputs);
  }
  if (!valid) throw std::invalid_argument("the arrays do not match the network's parameters");
  return {dtype_,
          precision_,
          scale_,
          offset_,
          stages_.data(),
          int(stages_.size()),
          parameters.data(),
          parameter_count_};
}

}  // namespace fastnn
