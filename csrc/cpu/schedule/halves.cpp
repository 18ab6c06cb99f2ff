#include "cpu/schedule/halves.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// `b` stands for the columns of job.b from `split` on.
void multiply_side_by_side(const Crew& crew, const Job& job, const Matrix& b, Index split) {
  Job jobs[2] = {job, job};
  jobs[0].cols = split;
  jobs[1].cols -= split;
  jobs[1].b = b;
  jobs[1].epilogue = job.epilogue.from(0, split);
  crew.multiply_both(jobs);
}

// `b` stands for the rows of job.b from `split` on.
void multiply_in_shares(const Crew& crew, const Job& job, const Matrix& b, Index split,
                        const Halves& halves) {
  const Matrix shares[2] = {halves.first.sums, halves.second.sums};
  Job jobs[2] = {job, job};
  jobs[0].depth = split;
  jobs[1].depth -= split;
  jobs[1].a = job.a.from(0, split);
  jobs[1].b = b;
  for (int half = 0; half < 2; ++half) jobs[half].epilogue = {.out = shares[half]};
  crew.multiply_both(jobs);
  const double cycles = 32 * double(job.rows) / kLanes;  // mostly waiting for the other share
  crew.each_span(job.cols, cycles, kLineLength, [&](Index left, Index cols) {
    finish_sum(job.epilogue.from(0, left), shares[0].from(0, left), shares[1].data - shares[0].data,
               2, 0, job.rows, cols, true);
  });
}

}  // namespace

void Halves::forward(const Crew& crew, const Job& job) const {
  second.left ? multiply_side_by_side(crew, job, second.value, second.left)
              : multiply_in_shares(crew, job, second.value, second.top, *this);
}

void Halves::input_gradient(const Crew& crew, const Job& job) const {
  const Matrix b = second.value.transposed();
  second.left ? multiply_in_shares(crew, job, b, second.left, *this)
              : multiply_side_by_side(crew, job, b, second.top);
}

void Halves::gradient(const Crew& crew, const Job& job, const Epilogue& epilogue,
                      const Job* bias) const {
  Job jobs[2] = {job, job};
  jobs[0].rows = first.stored_rows();
  jobs[0].cols = first.stored_cols();
  jobs[1].rows = second.stored_rows();
  jobs[1].cols = second.stored_cols();
  jobs[1].a = job.a.from(job.rows - jobs[1].rows);
  jobs[1].b = job.b.from(0, job.cols - jobs[1].cols);
  jobs[1].epilogue = epilogue;
  if (!bias) return crew.multiply_both(jobs);
  if (!second.left) return crew.multiply_both(jobs, {bias, nullptr});
  const Job left = bias->part(0, 0, 1, first.cols),
            right = bias->part(0, first.cols, 1, second.cols);
  crew.multiply_both(jobs, {&left, &right});
}

}  // namespace fastnn::cpu::FASTNN_BUILD
