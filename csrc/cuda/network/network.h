// The entries of Backend that run whole networks.
#pragma once

#include "plan/backend.h"

namespace fastnn::cuda {

Outcome predict(const Context& context, const Plan& plan, const Examples& examples,
                const Tensor& out);
Outcome evaluate(const Context& context, const Plan& plan, const Examples& examples,
                 const Objective& objective);
Outcome train(const Context& context, const Plan& plan, const Examples& examples,
              const Objective& objective, const Training& training);
Outcome forward(const Context& context, const Plan& plan, const Examples& examples,
                const Tensor* values);
void backward(const Context& context, const Plan& plan, const Tensor* values,
              const Tensor& gradient, const Tensor* gradients, const Tensor& input_gradient);

}  // namespace fastnn::cuda
