// A block that carries its rows of each batch forward and back through the network. It sends their
// gradients to the parameters' owners, and as the owner of one slice, updates that and sends it
// out.
#pragma once

#include "cuda/persistent/mail.cuh"
#include "cuda/persistent/product.cuh"
#include "cuda/persistent/row_loss.cuh"
#include "cuda/persistent/update.cuh"

namespace fastnn::cuda::persistent {

class RowBlock {
 public:
  FASTNN_DEVICE RowBlock(const Job& job, const Shared& shared, int block)
      : job_(job),
        shared_(shared),
        layout_(job.layout),
        rows_(job.layout.rows),
        layers_(reinterpret_cast<Layer*>(&shared[rows_.layers])),
        tiled_(job.layout.tiles.count),
        block_(block),
        first_row_(block * rows_.rows),
        first_owned_(block * rows_.gradients.count),
        owned_(min(rows_.gradients.count, rows_.parameters - first_owned_)) {}

  // Returns false if a step's loss is not finite.
  FASTNN_DEVICE bool run(int steps) const {
    fetch_rows(0);
    if (const int l = threadIdx.x; l < layout_.layer_count) layers_[l] = layout_.layers[l];
    move_slice(Way::in);
    for (int i = threadIdx.x; i < owned_; i += kThreads) {
      post(job_.parameters, first_owned_ + i, shared_[rows_.owned + i], stamp_of(job_, 0));
    }

    Score score{};
    bool diverged;
    for (int step = 0;; ++step) {
      const RowLoss loss(job_, shared_, valid_rows(step), batch_rows(step));
      unsigned stamp = stamp_of(job_, step);
      diverged = receive_parameters(stamp);
      if (diverged || step == steps) break;
      const auto coefficients = job_.agenda->coefficients[step];
      if (tiled_) receive_first_layer(stamp);
      forward();
      const float part = loss.differentiate();
      stamp |= __syncthreads_or(!isfinite(part)) != 0;
      backward(stamp);
      post_gradients(stamp);

      score.loss += part;
      if (job_.objective.accuracy) score.correct += loss.count_correct();
      __syncthreads();
      if (step + 1 < steps) fetch_rows(step + 1);
      update_slice(step, coefficients);
    }

    move_slice(Way::out);
    score = {reduce(score.loss, 32, Add{}), reduce(score.correct, 32, Add{})};
    if (threadIdx.x % 32 == 0) {
      Score& total = job_.scores[block_ * kWarps + shared_.warp];
      total = {total.loss + score.loss, total.correct + score.correct};
    }
    return !diverged;
  }

 private:
  FASTNN_DEVICE int batch_rows(int step) const {
    return min(layout_.batch_size, job_.count - step * layout_.batch_size);
  }
  FASTNN_DEVICE int valid_rows(int step) const { return batch_rows(step) - first_row_; }

  FASTNN_DEVICE void fetch_rows(int step) const {
    const int first = step * layout_.batch_size + first_row_;
    const auto start = [&](const Sheet& to, const Divisor& quads, const float* from, int cols) {
      fetch(shared_, to, quads, rows_.rows, from + first * cols, cols, valid_rows(step), cols);
    };
    const Layer& layer = layout_.layers[0];
    start(rows_.targets, rows_.target_quads, job_.targets, job_.target_floats);
    if (!tiled_) start(layer.input, rows_.first_quads, job_.features, layer.inputs);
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
                 &shared_[rows_.owned + i], rows_.gradients.count);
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
        [&](int i, const Quad& quad) { shared_[i] = quad; });
    ptx::await_copies<0>();
    return __syncthreads_or(failed);
  }

  // Adds the bias to a piece of the layer's product, and stores its activation.
  FASTNN_DEVICE void activate(const Layer& layer, const Piece& piece) const {
    const Quad bias = shared_[layer.bias + piece.quad];
    const int left = layer.outputs - 4 * piece.quad;
    Quad* output = &shared_[layer.output.at(piece.row, piece.quad)];
    with_activation(layer.activation, [&](auto formula) {
      piece.for_each([&](int r, Quad value) {
        for (int k = 0; k < 4; ++k) {
          value.at[k] =
              math::select(k == 0 || k < left, formula.value(value.at[k] + bias.at[k]), 0.f);
        }
        output[r * layer.output.quads] = value;
      });
    });
  }

  FASTNN_DEVICE void receive_first_layer(unsigned stamp) const {
    const int quads = rows_.first_quads.value, count = rows_.partials.count;
    receive_sums(shared_.warp, job_.partials, stamp, rows_.partials, count, block_ * count,
                 rows_.count * count, [&](int i, const Quad& sum, bool) {
                   const int row = rows_.first_quads.divide(i);
                   activate(layout_.layers[0], {row, i - row * quads, 1, {sum}});
                 });
    __syncthreads();
  }

  FASTNN_DEVICE void forward() const {
    for (int l = tiled_; l < layout_.layer_count; ++l) {
      const Layer layer = layers_[l];
      multiply<Lie::deep, Lie::wide>(shared_, layer.forward, layer.input, layer.kernel,
                                     [&](const Piece& piece) { activate(layer, piece); });
      __syncthreads();
    }
  }

  // Fills in each layer's delta, and sends a tiled layer's to its blocks.
  FASTNN_DEVICE void backward(unsigned stamp) const {
    const int quads = layout_.layers[0].output.quads;
    for (int l = layout_.layer_count - 1; l > 0; --l) {
      const Layer layer = layers_[l];
      const Sheet before = layers_[l - 1].delta;
      const auto finish = [&](const Piece& piece) {
        const Quad* inputs = &shared_[layer.input.at(piece.row, piece.quad)];
        Quad* deltas = &shared_[before.at(piece.row, piece.quad)];
        const int index = (first_row_ + piece.row) * quads + piece.quad;
        with_activation(layer.input_activation, [&](auto formula) {
          piece.for_each([&](int r, Quad delta) {
            const Quad input = inputs[r * before.quads];
            for (int k = 0; k < 4; ++k) delta.at[k] *= formula.slope(input.at[k]);
            if (tiled_ && l == 1) post(job_.deltas, index + r * quads, delta, stamp);
            deltas[r * before.quads] = delta;
          });
        });
      };
      multiply<Lie::deep, Lie::deep>(shared_, layer.backward, layer.delta, layer.kernel, finish);
      __syncthreads();
    }
    if (!tiled_ || layout_.layer_count > 1) return;
    for (int i = threadIdx.x; i < rows_.rows * quads; i += kThreads) {
      const int row = rows_.first_quads.divide(i);
      post(job_.deltas, first_row_ * quads + i,
           shared_[layout_.last.delta.at(row, i - row * quads)], stamp);
    }
  }

  // Every position among the parameters gets a gradient, which is zero for those that hold none.
  FASTNN_DEVICE void post_gradients(unsigned stamp) const {
    const auto send = [&](int position, const Quad& gradient) {
      post(job_.gradients, block_ * rows_.parameters + position, gradient, stamp);
    };
    for (int l = tiled_; l < layout_.layer_count; ++l) {
      const Layer layer = layers_[l];
      multiply<Lie::wide, Lie::wide>(
          shared_, layer.gradient, layer.input, layer.delta, [&](const Piece& piece) {
            const int position = layer.kernel.at(piece.row, piece.quad), quads = layer.kernel.quads;
            piece.for_each([&](int r, const Quad& sum) { send(position + r * quads, sum); });
            const bool before_spare = (piece.row + piece.rows) % 4 == 0 && piece.quad == quads - 1;
            if (before_spare) send(position + (piece.rows - 1) * quads + 1, {});
          });
    }
    // Each bias falls to one warp, from the last down, since the products start from the first.
    for (int l = kWarps - 1 - shared_.warp; l < layout_.layer_count; l += kWarps) {
      const Layer layer = layers_[l];
      for (int quad = threadIdx.x % 32; quad < layer.delta.quads; quad += 32) {
        Quad sum = {};
        for (int band = 0; band < (layer.has_bias ? rows_.rows : 0); band += 4) {
          for (int r = 0; r < 4; ++r) {
            const Quad delta = shared_[layer.delta.at(band, quad) + r * layer.delta.quads];
            for (int k = 0; k < 4; ++k) sum.at[k] += delta.at[k];
          }
        }
        send(layer.bias + quad, sum);
      }
    }
  }

  FASTNN_DEVICE void update_slice(int step, const math::Coefficients<float>& coefficients) const {
    const auto finish = [&](int i, Quad quad, bool failed) {
      if (!failed) {
        with_rule(job_.rule, [&](auto formula) {
          quad =
              update(formula, coefficients, &shared_[rows_.owned + i], rows_.gradients.count, quad);
        });
      }
      post(job_.parameters, first_owned_ + i, quad, stamp_of(job_, step + 1) | failed);
    };
    receive_sums(shared_.warp, job_.gradients, stamp_of(job_, step), rows_.gradients, owned_,
                 first_owned_, rows_.parameters, finish);
  }

  const Job& job_;
  const Shared& shared_;
  const Layout& layout_;
  const RowBlocks& rows_;
  Layer* layers_;
  bool tiled_;
  int block_, first_row_, first_owned_, owned_;
};

}  // namespace fastnn::cuda::persistent
