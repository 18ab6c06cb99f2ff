// This build's entries of Backend. plan/backend.h describes each.
#pragma once

#include "plan/backend.h"

namespace fastnn::cpu::FASTNN_BUILD::entries {

void multiply(const Context&, const Product&);
void bias_add(const Context&, const Tensor& x, const Tensor& bias, const Tensor& out);
void column_sums(const Context&, const Tensor& x, const Tensor& out);
void activate(const Context&, Activation, const Tensor& x, const Tensor& gradient,
              const Tensor& out);
void softmax(const Context&, const Tensor& x, const Tensor& gradient, const Tensor& out);
void loss(const Context&, const Objective&, const Tensor& predictions, const Tensor& targets,
          const Tensor& mean, const Tensor& gradient);
void update(const Context&, const Optimizer&, const Tensor& parameter, const Tensor& gradient,
            double scale, const Tensor* slots);

Outcome predict(const Context&, const Plan&, const Examples&, const Tensor& out);
Outcome evaluate(const Context&, const Plan&, const Examples&, const Objective&);
Outcome train(const Context&, const Plan&, const Examples&, const Objective&, const Training&);
Outcome forward(const Context&, const Plan&, const Examples&, const Tensor* values);
void backward(const Context&, const Plan&, const Tensor* values, const Tensor& gradient,
              const Tensor* gradients, const Tensor& input_gradient);

}  // namespace fastnn::cpu::FASTNN_BUILD::entries
