#include "engine/network.h"

#include <stdexcept>

namespace fastnn {
namespace {

Stage make_stage(StageKind kind, Index inputs, Index outputs, Index positions) {
  if (inputs < 1 || outputs < 1) throw std::invalid_argument("a layer needs at least one unit");
  if (positions < 1 || inputs % positions)
    throw std::invalid_argument("the positions do not divide the inputs");
  Stage stage{kind, Activation::linear, inputs, outputs};
  stage.positions = positions;
  return stage;
}

bool has_form(const Tensor& t, DType dtype, Index rows, Index cols) {
  return t.data && t.dtype == dtype && t.rows == rows && t.cols == cols && t.row_stride == cols &&
         t.col_stride == 1;
}

const Tensor& checked_table(const Tensor& table, DType dtype, Index rows, Index cols) {
  if (!has_form(table, dtype, rows, cols))
    throw std::invalid_argument("the table does not match the layer's inputs");
  return table;
}

}  // namespace

Network::Network(Index inputs, DType dtype, Precision precision)
    : dtype_(dtype),
      precision_(precision),
      stages_{make_stage(StageKind::map, inputs, inputs, 1)} {}

bool Network::is_identity() const {
  return stages_.size() == 1 && stages_[0].kind == StageKind::map &&
         stages_[0].activation == Activation::linear;
}

Stage& Network::append(StageKind kind, Index outputs, Index positions) {
  const Stage stage = make_stage(kind, stages_.back().outputs, outputs, positions);
  if (is_identity()) stages_.clear();
  return stages_.emplace_back(stage);
}

Stage& Network::append_same_width(StageKind kind, Index positions) {
  return append(kind, stages_.back().outputs, positions);
}

int Network::add_parameter(Index rows, Index cols, bool frozen) {
  parameters_.push_back({rows, cols, frozen});
  return int(parameters_.size()) - 1;
}

void Network::add_dense(Index units, bool use_bias, Index positions, bool frozen, Penalty penalty) {
  Stage& stage = append(StageKind::dense, units * positions, positions);
  stage.kernel = add_parameter(stage.inputs / positions, units, frozen);
  if (use_bias) stage.bias = add_parameter(1, units, frozen);
  stage.frozen = frozen;
  stage.penalty = penalty;
}

void Network::add_activation(Activation activation) {
  if (activation == Activation::linear) return;
  if (is_curve(activation)) {
    append_same_width(StageKind::curve).curve = activation;
    return;
  }
  const Stage& last = stages_.back();
  const bool can_fuse = last.kind == StageKind::dense || last.kind == StageKind::map;
  if (!can_fuse || last.activation != Activation::linear) append_same_width(StageKind::map);
  stages_.back().activation = activation;
}

void Network::add_softmax(Index positions) { append_same_width(StageKind::softmax, positions); }

void Network::add_rescaling(double scale, double offset) {
  if (is_identity()) {
    scale_ *= scale;
    offset_ = offset_ * scale + offset;
    return;
  }
  Stage& stage = append_same_width(StageKind::map);
  stage.scale = scale;
  stage.offset = offset;
}

void Network::add_dropout(double rate) {
  if (!(rate >= 0 && rate < 1)) throw std::invalid_argument("a dropout rate must be in [0, 1)");
  const int stream = dropout_count_++;
  if (rate == 0) return;
  Stage& stage = append_same_width(StageKind::dropout);
  stage.rate = rate;
  stage.stream = stream;
}

void Network::add_normalization(const Tensor& table, Transform transform) {
  checked_table(table, dtype_, 3, stages_.back().outputs);
  Stage& stage = append_same_width(StageKind::normalize);
  stage.table = table;
  stage.transform = transform;
}

void Network::add_layer_normalization(Index positions, double epsilon, bool frozen) {
  append_same_width(StageKind::standardize, positions).epsilon = epsilon;
  Stage& stage = append_same_width(StageKind::affine, positions);
  stage.kernel = add_parameter(1, stage.inputs / positions, frozen);
  stage.bias = add_parameter(1, stage.inputs / positions, frozen);
  stage.frozen = frozen;
}

void Network::add_embedding(Index vocabulary, Index units, Index id_count, const Tensor& table,
                            bool frozen, Penalty penalty) {
  const Index inputs = stages_.back().outputs;
  checked_table(table, DType::int64, 2, inputs);
  Stage& stage = append(StageKind::embedding, inputs + id_count * (units - 1));
  stage.kernel = add_parameter(vocabulary, units, frozen);
  stage.table = table;
  stage.frozen = frozen;
  stage.penalty = penalty;
}

std::vector<Index> Network::widths() const {
  std::vector<Index> widths{stages_[0].inputs};
  for (const Stage& stage : stages_) widths.push_back(stage.outputs);
  return widths;
}

const Tensor* Network::checked(const std::vector<Tensor>& arrays, bool needs_frozen) const {
  bool valid = arrays.size() == parameters_.size();
  for (std::size_t p = 0; valid && p < arrays.size(); ++p) {
    const auto [rows, cols, frozen] = parameters_[p];
    valid = has_form(arrays[p], dtype_, rows, cols) || (frozen && !needs_frozen && !arrays[p].data);
  }
  if (!valid) throw std::invalid_argument("the arrays do not match the network's parameters");
  return arrays.data();
}

const Tensor* Network::like_parameters(const std::vector<Tensor>& arrays) const {
  return checked(arrays, false);
}

Plan Network::plan(const std::vector<Tensor>& parameters, std::uint64_t noise) const {
  return {dtype_,
          precision_,
          scale_,
          offset_,
          stages_.data(),
          int(stages_.size()),
          checked(parameters, true),
          int(parameters.size()),
          noise};
}

}  // namespace fastnn
