// The CUDA back end's table, and its entries for single operations.
#include "plan/backend.h"

#include "cuda/matmul/matmul.h"
#include "cuda/network/network.h"
#include "cuda/ops/column_sums.h"
#include "cuda/ops/elementwise.h"
#include "cuda/ops/loss.h"
#include "cuda/ops/parameters.h"
#include "cuda/ops/softmax.h"

namespace fastnn::cuda {
namespace {

void run_multiply(const Context& context, const Product& product) {
  const CallerStream stream(context);
  const Matmul matmul{.a = product.a,
                      .b = product.b,
                      .out = product.out,
                      .precision = product.precision,
                      .bias = product.bias.data,
                      .activation = product.activation};
  const auto bytes = Index(workspace_bytes(stream.card, matmul));
  multiply(stream, matmul,
           allocate(context, [&](Arena& arena) { return arena.take<char>(bytes); }));
}

void run_bias_add(const Context& context, const Tensor& x, const Tensor& bias, const Tensor& out) {
  add_bias(CallerStream(context), x, bias, out);
}

void run_column_sums(const Context& context, const Tensor& x, const Tensor& out) {
  column_sums(context, CallerStream(context), x, out);
}

void run_activate(const Context& context, Activation activation, const Tensor& x,
                  const Tensor& gradient, const Tensor& out) {
  const CallerStream stream(context);
  if (gradient.data) return activation_gradient(stream, activation, x, gradient, out);
  activate(stream, activation, x, 1, kNoOffset, out);
}

void run_softmax(const Context& context, const Tensor& x, const Tensor& gradient,
                 const Tensor& out) {
  softmax(CallerStream(context), x, gradient, out);
}

void run_loss(const Context& context, const Objective& objective, const Tensor& predictions,
              const Tensor& targets, const Tensor& mean, const Tensor& gradient) {
  const CallerStream stream(context);
  const Index room = mean.data ? most_scores(stream.card, predictions.rows, predictions.cols) : 0;
  Score* scores = allocate(context, [&](Arena& arena) { return arena.take<Score>(room); });
  const Index count = score(stream, {.objective = {objective.loss, objective.delta},
                                     .predictions = predictions,
                                     .targets = targets,
                                     .gradient = gradient,
                                     .activation = Activation::linear,
                                     .scores = scores});
  if (mean.data) write_mean_loss(stream, scores, count, predictions.rows, mean);
}

void run_update(const Context& context, const Optimizer& optimizer, const Tensor& parameter,
                const Tensor& gradient, double scale, const Tensor* slots) {
  update(CallerStream(context), optimizer, parameter, gradient, scale, slots);
}

}  // namespace
}  // namespace fastnn::cuda

const fastnn::Backend& fastnn::backend() {
  static const Backend table{.multiply = cuda::run_multiply,
                             .bias_add = cuda::run_bias_add,
                             .column_sums = cuda::run_column_sums,
                             .activate = cuda::run_activate,
                             .softmax = cuda::run_softmax,
                             .loss = cuda::run_loss,
                             .update = cuda::run_update,
                             .predict = cuda::predict,
                             .evaluate = cuda::evaluate,
                             .train = cuda::train,
                             .forward = cuda::forward,
                             .backward = cuda::backward};
  return table;
}
