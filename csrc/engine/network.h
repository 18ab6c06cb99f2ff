// Turns a list of layers into the stages of a plan, fusing what one pass can do.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace fastnn {

class Network {
 public:
  Network(Index inputs, DType dtype, Precision precision);

  void add_dense(Index units, bool use_bias);
  void add_activation(Activation activation);
  void add_softmax();
  void add_rescaling(double scale, double offset);

  // The widths of the input and of each stage's output.
  std::vector<Index> widths() const;

  // The plan borrows this network and `parameters`, which are each dense layer's kernel and bias.
  Plan plan(const std::vector<Tensor>& parameters) const;

 private:
  // A network always has a stage, so one that has no work yet holds a map that changes nothing.
  bool is_identity() const;
  Stage& append(StageKind kind, Index outputs);

  DType dtype_;
  Precision precision_;
  double scale_ = 1, offset_ = 0;
  std::vector<Stage> stages_;
  int parameter_count_ = 0;
};

}  // namespace fastnn
