// Compressed rows, which hold only their non-zero entries, and their product with a dense matrix.
#pragma once

#include "cpu/kernels/epilogue.h"

namespace fastnn::cpu::FASTNN_BUILD {

struct Entry {
  Int column;
  Real value;
};

struct SparseRow {
  Entry *first, *end;
};

struct SparseMatrix {
  SparseRow* rows = nullptr;
  Entry* entries = nullptr;  // the memory that the rows point into
};

// `to` has room for all the entries. Each of its rows comes out in order of column.
void transpose(const SparseRow* from, Index rows, Index cols, const SparseMatrix& to);

// Each FMA needs a load of its own, so four sums in flight are nearly enough.
constexpr int kSparseVectors = 4;
constexpr int kSparseStrip = kSparseVectors * kLanes;
constexpr Index kSparseRows = 32;

// c = a @ b, for up to kSparseRows rows and kSparseStrip columns. Each row of `c` is that long.
//
// Entries in order of column are added just as a dense product adds them.
void multiply_sparse(const SparseRow* a, Index rows, const Matrix& b, Index cols, Real* c);

// Applies `epilogue` to each term of a.T @ b in turn, for the rows of that product from `first` up
// to `end`. Where the epilogue is linear, this stands for the product and visits no empty row.
void scatter(const SparseRow* a, Index rows, const Matrix& b, Index cols, const Epilogue& epilogue,
             Index first, Index end);

}  // namespace fastnn::cpu::FASTNN_BUILD
