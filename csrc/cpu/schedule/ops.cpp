// Single operations: each is a kernel, spread over as many threads as its size deserves.
#include "cpu/kernels/entrywise.h"
#include "cpu/kernels/rows.h"
#include "cpu/kernels/score.h"
#include "cpu/schedule/crew.h"
#include "cpu/schedule/entries.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Rough cycles for each number.
constexpr double kCopyCost = 3.0 / kLanes, kFunctionCost = 10.0 / kLanes;

// Calls `work(first, count)` over `total` items that each take about `cycles`.
template <class Work>
void spread(Index total, double cycles, Index unit, const Work& work, bool flush = false) {
  run_team({threads_for(double(total) * cycles), flush, nullptr}, [&](Team& team) {
    Workspace unused(nullptr);
    Crew(team, unused).each_span(total, cycles, unit, work);
  });
}

// A small result of long sums is cut along its depth, by shape alone. That gives the threads
// work, and adds a level of blocks to the sums.
Index depth_parts(const Job& job) {
  const Index size = job.rows * padded_stride(job.cols);
  if (size > 1 << 14) return 1;
  const Index shallowest = job.method == Method::dots ? 4096 : 1024;
  return greatest(1, least(least(job.depth / shallowest, 256), (1 << 19) / size));
}

void run_product(const Context& context, const Job& job) {
  const int threads = threads_for(job.cycles());
  Arena arena;
  const Scratch scratch(arena, threads, 0);
  const Index parts = depth_parts(job);
  const Matrix sums = parts > 1 ? make_matrix(arena, parts * job.rows, job.cols) : Matrix{};
  run_team({threads, false, threads > 1 || job.cycles() > 1e8 ? &context : nullptr},
           [&](Team& team) {
             Workspace workspace(scratch.of(team));
             const Crew crew(team, workspace);
             if (parts == 1) return crew.multiply(job);
             team.each(parts, [&](Index part) {
               const Span span(job.depth, part, parts, kStrip);
               multiply({job.a.from(0, span.first),
                         job.b.from(span.first, 0),
                         job.rows,
                         job.cols,
                         span.count,
                         job.method,
                         {.out = sums.from(part * job.rows)}},
                        workspace);
             });
             crew.each_span(job.rows, double(parts * job.cols) * kCopyCost, 1,
                            [&](Index first, Index count) {
                              finish_sum(job.epilogue, sums, job.rows * sums.row, parts, first,
                                         count, job.cols, true);
                            });
           });
}

void run_job(const Context& context, Job job) {
  const Matrix out = job.epilogue.out;
  if (job.rows == 0 || job.cols == 0) return;
  const bool narrow = is_narrow(job.cols, job.depth);
  const bool few_rows = job.rows <= kFewRows && job.b.row == 1 && job.depth >= kLanes;
  if (job.a.col == 1 && (narrow || few_rows)) job.method = Method::dots;
  // Dot products are fastest with the large operand on the left, and would have to transpose it if
  // its rows did not have stride 1. Transposing the small result is cheaper than either.
  const bool flip = job.method == Method::dots ? !narrow && job.rows < job.cols
                                               : narrow && job.a.row == 1 && job.rows > job.cols;
  if (job.depth == 0) {
    __builtin_memset(out.data, 0, job.rows * job.cols * sizeof(Real));
  } else if (flip) {
    Arena arena;
    const bool is_vector = job.rows == 1 || job.cols == 1;
    const Matrix flipped{is_vector ? out.data : arena.take<Real>(job.cols * job.rows), job.rows};
    run_product(context, {job.b.transposed(),
                          job.a.transposed(),
                          job.cols,
                          job.rows,
                          job.depth,
                          job.method,
                          {.out = flipped}});
    if (!is_vector) copy(out, flipped.transposed(), job.rows, job.cols);
  } else {
    return run_product(context, job);
  }
  finish(job.epilogue, 0, 0, out.data, out.row, job.rows, job.cols);
}

// Calls `work(piece, rows, scratch)` for pieces that depend on the shape alone.
template <class Work>
void each_row_piece(Index rows, Index cols, Index pieces, const Work& work) {
  const int threads = int(least(pieces, threads_for(double(rows) * double(cols) * kFunctionCost)));
  Arena arena;
  const Scratch scratch(arena, threads, cols, false);
  run_team({threads, false, nullptr}, [&](Team& team) {
    team.each(pieces, [&](Index piece) {
      work(piece, Span(rows, piece, pieces, cols > kNarrowLine ? 1 : kLanes), scratch.of(team));
    });
  });
}

constexpr Index kMostRowPieces = 256;

Index row_pieces(const Tensor& x) {
  return least(least(x.rows, kMostRowPieces), ceil_div(x.rows * x.cols, 16384));
}

}  // namespace

void entries::multiply(const Context& context, const Product& p) {
  run_job(context, {view(p.a),
                    view(p.b),
                    p.out.rows,
                    p.out.cols,
                    p.a.cols,
                    Method::tiles,
                    {.out = view(p.out), .activation = p.activation, .bias = view(p.bias).data}});
}

void entries::column_sums(const Context& context, const Tensor& x, const Tensor& out) {
  run_job(context,
          column_sums_job(view(x), x.rows, x.cols, [&] { return Epilogue{.out = view(out)}; }));
}

void entries::bias_add(const Context&, const Tensor& x, const Tensor& bias, const Tensor& out) {
  const Index total = x.rows * x.cols;
  const Real* terms = view(bias).data;
  Index width = bias.cols;
  Real repeated[kStrip * greatest(kLanes, kTileVectors)];
  if (width < kStrip) {  // several short rows make one of whole vectors
    width = least(total, width * (width < kTileVectors ? kStrip : kLanes));
    for (Index i = 0; i < width; ++i)
      repeated[i] = i < bias.cols ? terms[i] : repeated[i - bias.cols];
    terms = repeated;
  }
  if (total == 0) return;
  const Epilogue epilogue{.out = {view(out).data, width}, .bias = terms};
  const auto add = [&](Index first, Index count, Index cols) {
    finish(epilogue, first, 0, view(x).data + first * width, width, count, cols);
  };
  spread(total / width, double(width) * kCopyCost, 1,
         [&](Index first, Index count) { add(first, count, width); });
  add(total / width, 1, total % width);
}

void entries::activate(const Context&, Activation activation, const Tensor& x,
                       const Tensor& gradient, const Tensor& out) {
  const bool is_cheap = activation == Activation::relu || activation == Activation::leaky_relu ||
                        activation == Activation::step;
  spread(x.rows * x.cols, is_cheap ? kCopyCost : kFunctionCost, kStrip,
         [&](Index first, Index count) {
           FASTNN_BUILD::activate(activation, view(x).from(0, first), view(gradient).from(0, first),
                                  view(out).from(0, first), 1, count);
         });
}

void entries::softmax(const Context&, const Tensor& x, const Tensor& gradient, const Tensor& out) {
  if (x.rows == 0 || x.cols == 0) return;
  each_row_piece(x.rows, x.cols, row_pieces(x), [&](Index, Span rows, Real* scratch) {
    FASTNN_BUILD::softmax(view(x).from(rows.first), view(gradient).from(rows.first),
                          view(out).from(rows.first), rows.count, x.cols, scratch);
  });
}

void entries::loss(const Context&, const Objective& objective, const Tensor& predictions,
                   const Tensor& targets, const Tensor& mean, const Tensor& gradient) {
  const Index rows = predictions.rows, cols = predictions.cols, pieces = row_pieces(predictions);
  if (!mean.data && objective.loss != Loss::cross_entropy) {
    const Real scale = Real(1 / double(rows) / double(cols));
    return spread(rows * cols, kFunctionCost, kStrip, [&](Index first, Index count) {
      entry_gradients(objective, view(predictions).data + first, view(targets).data + first,
                      view(gradient).data + first, scale, count);
    });
  }
  double sums[kMostRowPieces];
  each_row_piece(rows, cols, pieces, [&](Index piece, Span span, Real* scratch) {
    Targets wanted{};
    if (targets.dtype == DType::int64) {
      wanted.labels = static_cast<const Index*>(targets.data) + span.first;
    } else {
      wanted.values = view(targets).from(span.first);
    }
    sums[piece] =
        score(objective, view(predictions).from(span.first), wanted,
              view(gradient).from(span.first), 1 / double(rows), span.count, cols, scratch)
            .loss;
  });
  double total = 0;
  for (Index piece = 0; piece < pieces; ++piece) total += sums[piece];
  if (mean.data) *view(mean).data = Real(total / double(rows));
}

void entries::update(const Context&, const Optimizer& optimizer, const Tensor& parameter,
                     const Tensor& gradient, double scale, const Tensor* slots) {
  const auto coefficients = math::coefficients<Real>(optimizer, 0);
  Epilogue epilogue{.kind = Finish::update,
                    .out = view(parameter),
                    .rule = optimizer.rule,
                    .coefficients = &coefficients,
                    .adjustment = {{}, 0, scale}};
  for (int s = 0; s < slot_count(optimizer.rule); ++s) epilogue.slots[s] = view(slots[s]).data;
  // A parameter that fits one core's cache is left there for the next forward pass.
  const bool is_large = parameter.rows * parameter.cols * Index(sizeof(Real)) > kCoreCacheBytes;
  const auto work = [&](Index first, Index count) {
    finish(epilogue, 0, first, view(gradient).data + first, 0, 1, count);
  };
  spread(gradient.rows * gradient.cols, is_large ? kFunctionCost : 0, kStrip, work, true);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
