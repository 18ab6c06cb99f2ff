// Turns a list of layers into the stages of a plan, fusing what one pass can do.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"

namespace fastnn {

class Network {
 public:
  Network(Index inputs, DType dtype, Precision precision);

  // The arguments are as in Stage. A `table` is borrowed for as long as the network lives.
  void add_dense(Index units, bool use_bias, Index positions, bool frozen, Penalty penalty);
  void add_activation(Activation activation);
  void add_softmax(Index positions);
  void add_rescaling(double scale, double offset);
  void add_dropout(double rate);
  void add_normalization(const Tensor& table, Transform transform);
  void add_layer_normalization(Index positions, double epsilon, bool frozen);
  // `id_count` of the inputs are ids, each of which picks one of `vocabulary` rows of `units`.
  void add_embedding(Index vocabulary, Index units, Index id_count, const Tensor& table,
                     bool frozen, Penalty penalty);

  // The widths of the input and of each stage's output.
  std::vector<Index> widths() const;

  // The plan borrows this network and `parameters`, which are each layer's kernel and bias.
  Plan plan(const std::vector<Tensor>& parameters, std::uint64_t noise = 0) const;

  // Checks that `arrays` are shaped like the parameters. Those of frozen layers may be absent.
  const Tensor* like_parameters(const std::vector<Tensor>& arrays) const;

 private:
  // A network always has a stage, so one that has no work yet holds a map that changes nothing.
  bool is_identity() const;
  Stage& append(StageKind kind, Index outputs, Index positions = 1);
  Stage& append_same_width(StageKind kind, Index positions = 1);
  int add_parameter(Index rows, Index cols, bool frozen);
  const Tensor* checked(const std::vector<Tensor>& arrays, bool needs_frozen) const;

  struct Parameter {
    Index rows, cols;
    bool frozen;
  };

  DType dtype_;
  Precision precision_;
  double scale_ = 1, offset_ = 0;
  std::vector<Stage> stages_;
  std::vector<Parameter> parameters_;
  int dropout_count_ = 0;
};

}  // namespace fastnn
