// A block that carries its rows of each batch forward and back through the network. It sends their
// gradients to the parameters' owners, and as the owner of one slice, updates that and sends it
// out.
#pragma once

#include "cuda/ops/reduce.cuh"
#include "cuda/persistent/mail.cuh"
#include "cuda/persistent/row_loss.cuh"

namespace fastnn::cuda::persistent {

class RowBlock {
 public:
  FASTNN_DEVICE RowBlock(const Job& job, int block)
      : job_(job),
        layout_(job.layout),
        rows_(job.layout.rows),
        tiled_(job.layout.tiles.count),
        block_(block),
        first_row_(block * rows_.rows),
        first_owned_(block * rows_.gradients.count),
        owned_(min(rows_.gradients.count, rows_.parameters - first_owned_)) {}

  // Returns false if a step's loss is not finite.
  FASTNN_DEVICE bool run(int steps) const {
    fetch_rows(0);
    move_slice(Way::in);
    for (int i = threadIdx.x; i < owned_; i += kThreads) {
      post(job_.parameters, first_owned_ + i, shared(rows_.owned + i), stamp_of(job_, 0));
    }

    Score score{};
    bool diverged;
    for (int step = 0;; ++step) {
      unsigned stamp = stamp_of(job_, step);
      diverged = receive_parameters(stamp);
      if (diverged || step == steps) break;
      const auto coefficients = job_.agenda->coefficients[step];
      if (tiled_) receive_first_layer(stamp);
      forward(step);

      const RowLoss loss(job_, buffer(rows_.targets, step), valid_rows(step), batch_rows(step));
      const float part = loss.differentiate();
      score.loss += part;
      if (job_.objective.accuracy) score.correct += loss.count_correct();
      stamp |= __syncthreads_or(!isfinite(part)) != 0;

      backward(stamp);
      post_gradients(step, stamp);
      if (step + 1 < steps) fetch_rows(step + 1);
      // New parameters can arrive only after this, when no thread reads the old ones.
      __syncthreads();
      update_slice(step, coefficients);
    }

    move_slice(Way::out);
    score = {reduce(score.loss, 32, Add{}), reduce(score.correct, 32, Add{})};
    if (threadIdx.x % 32 == 0) {
      Score& total = job_.scores[block_ * kWarps + threadIdx.x / 32];
      total = {total.loss + score.loss, total.correct + score.correct};
    }
    return !diverged;
  }

 private:
  FASTNN_DEVICE int batch_rows(int step) const {
    return min(layout_.batch_size, job_.count - step * layout_.batch_size);
  }
  FASTNN_DEVICE int valid_rows(int step) const { return batch_rows(step) - first_row_; }

  FASTNN_DEVICE Sheet buffer(const Sheet& sheet, int step) const {
    return {sheet.start + step % 2 * rows_.second, sheet.quads};
  }
  FASTNN_DEVICE Sheet input(int l, int step) const {
    return l ? layout_.layers[l - 1].output : buffer(rows_.features, step);
  }

  FASTNN_DEVICE void fetch_rows(int step) const {
    const int first = step * layout_.batch_size + first_row_;
    const auto start = [&](const Sheet& to, const Divisor& quads, const float* from, int cols) {
      fetch(buffer(to, step), quads, rows_.rows, from + first * cols, cols, valid_rows(step), cols);
    };
    start(rows_.targets, rows_.target_quads, job_.targets, job_.target_floats);
    if (!tiled_) start(rows_.features, rows_.first_quads, job_.features, layout_.layers[0].inputs);
    ptx::commit_copies();
  }

  FASTNN_DEVICE void move_slice(Way way) const {
    for (int i = threadIdx.x; i < owned_; i += kThreads) {
      const int position = first_owned_ + i;
      int l = layout_.layer_count - 1;
      while (position < layout_.layers[l].kernel.start) --l;
      const Layer& layer = layout_.layers[l];
      const auto move = [&](float* const* arrays, int row, int quad) {
        transfer(way, arrays, job_.slots, row * layer.outputs + 4 * quad, layer.outputs - 4 * quad,
                 rows_.owned + i, rows_.gradients.count);
      };
      if (position >= layer.bias) {
        if (layer.has_bias) move(job_.arrays[l].bias, 0, position - layer.bias);
        continue;
      }
      const int offset = position - layer.kernel.start, in_band = offset % layer.kernel.band();
      const int in_square = in_band / layer.kernel.quads;
      const int row = offset / layer.kernel.band() * 4 + in_square;
      if (in_square < 4 && row < layer.inputs) {
        move(job_.arrays[l].kernel, row, in_band % layer.kernel.quads);
      }
    }
  }

  // Returns whether the step before has failed.
  FASTNN_DEVICE bool receive_parameters(unsigned stamp) const {
    const bool failed = receive(
        job_.parameters, stamp, threadIdx.x, kThreads, rows_.parameters, [](int i) { return i; },
        [](int i, const Quad& quad) { shared(i) = quad; });
    ptx::await_copies<0>();
    return __syncthreads_or(failed);
  }

  FASTNN_DEVICE static void activate(const Layer& layer, int row, int quad, Quad value) {
    const Quad bias = shared(layer.bias + quad);
    with_activation(layer.activation, [&](auto formula) {
      for (int k = 0; k < 4; ++k) value.at[k] = formula.value(value.at[k] + bias.at[k]);
    });
    for (int k = 1; k < 4; ++k) value.at[k] = 4 * quad + k < layer.outputs ? value.at[k] : 0;
    shared(layer.output.at(row, quad)) = value;
  }

  FASTNN_DEVICE void receive_first_layer(unsigned stamp) const {
    const int quads = rows_.first_quads.value, count = rows_.partials.count;
    receive_sums(job_.partials, stamp, rows_.partials, count, block_ * count, rows_.count * count,
                 [&](int i, const Quad& sum, bool) {
                   const int row = rows_.first_quads.divide(i);
                   activate(layout_.layers[0], row, i - row * quads, sum);
                 });
    __syncthreads();
  }

  FASTNN_DEVICE void forward(int step) const {
    for (int l = tiled_; l < layout_.layer_count; ++l) {
      const Layer layer = layout_.layers[l];
      multiply<Lie::deep, Lie::wide>(
          layer.forward, input(l, step), layer.kernel,
          [&](int row, int quad, const Quad& value) { activate(layer, row, quad, value); });
      __syncthreads();
    }
  }

  // Fills in each layer's delta, and sends a tiled layer's to its blocks.
  FASTNN_DEVICE void backward(unsigned stamp) const {
    const int quads = layout_.layers[0].output.quads;
    for (int l = layout_.layer_count - 1; l > 0; --l) {
      const Layer layer = layout_.layers[l], before = layout_.layers[l - 1];
      multiply<Lie::deep, Lie::deep>(
          layer.backward, layer.delta, layer.kernel, [&](int row, int quad, Quad delta) {
            const Quad output = shared(before.output.at(row, quad));
            with_activation(before.activation, [&](auto formula) {
              for (int k = 0; k < 4; ++k) delta.at[k] *= formula.slope(output.at[k]);
            });
            if (tiled_ && l == 1)
              post(job_.deltas, (first_row_ + row) * quads + quad, delta, stamp);
            shared(before.delta.at(row, quad)) = delta;
          });
      __syncthreads();
    }
    if (!tiled_ || layout_.layer_count > 1) return;
    for (int i = threadIdx.x; i < rows_.rows * quads; i += kThreads) {
      const Quad delta =
          shared(layout_.layers[0].delta.start + i + (rows_.first_quads.divide(i) >> 2));
      post(job_.deltas, first_row_ * quads + i, delta, stamp);
    }
  }

  // Every position among the parameters gets a gradient, which is zero for those that hold none.
  FASTNN_DEVICE void post_gradients(int step, unsigned stamp) const {
    const auto send = [&](int position, const Quad& gradient) {
      post(job_.gradients, block_ * rows_.parameters + position, gradient, stamp);
    };
    for (int l = 0; l < layout_.layer_count; ++l) {
      const Layer layer = layout_.layers[l];
      // The layers' biases fall to different warps, from the last one down.
      for (int quad = (threadIdx.x + 32 * (l + 1)) % kThreads; quad < layer.delta.quads;
           quad += kThreads) {
        Quad sum = {};
        for (int band = 0; band < (layer.has_bias ? rows_.rows : 0); band += 4) {
          for (int row = 0; row < 4; ++row) {
            const Quad delta = shared(layer.delta.at(band, quad) + row * layer.delta.quads);
            for (int k = 0; k < 4; ++k) sum.at[k] += delta.at[k];
          }
        }
        send(layer.bias + quad, sum);
      }
      multiply<Lie::wide, Lie::wide>(layer.gradient, input(l, step), layer.delta,
                                     [&](int row, int quad, const Quad& gradient) {
                                       const int position = layer.kernel.at(row, quad);
                                       send(position, gradient);
                                       if (row % 4 == 3 && quad == layer.kernel.quads - 1)
                                         send(position + 1, {});
                                     });
    }
  }

  FASTNN_DEVICE void update_slice(int step, const math::Coefficients<float>& coefficients) const {
    receive_sums(job_.gradients, stamp_of(job_, step), rows_.gradients, owned_, first_owned_,
                 rows_.parameters, [&](int i, Quad quad, bool failed) {
                   if (!failed) {
                     quad = update(job_.rule, coefficients, rows_.owned + i, rows_.gradients.count,
                                   quad);
                   }
                   post(job_.parameters, first_owned_ + i, quad, stamp_of(job_, step + 1) | failed);
                 });
  }

  const Job& job_;
  const Layout& layout_;
  const RowBlocks& rows_;
  bool tiled_;
  int block_, first_row_, first_owned_, owned_;
};

}  // namespace fastnn::cuda::persistent
