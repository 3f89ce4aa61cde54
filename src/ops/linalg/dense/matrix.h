// The arrays of the dense factorizations. All are float64, in memory that the plan provides.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/round_up.h"

namespace pullback::internal::dense {

// The elements of a cache line. Rows padded to this many hold only whole, aligned vectors.
inline constexpr int64_t kLine = 8;

// A view. Unless it is transposed, the elements of a row are adjacent.
struct Matrix {
  double& operator()(int64_t i, int64_t j) const { return data[i * stride + j * column_stride]; }
  double* Row(int64_t i) const { return data + i * stride; }

  Matrix Block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i * stride + j * column_stride, height, width, stride, column_stride};
  }
  Matrix Rows(int64_t first, int64_t count) const { return Block(first, 0, count, columns); }
  Matrix Columns(int64_t first, int64_t count) const { return Block(0, first, rows, count); }
  // The block between an element and the last.
  Matrix From(int64_t i, int64_t j) const { return Block(i, j, rows - i, columns - j); }
  Matrix Transposed() const { return {data, columns, rows, column_stride, stride}; }
  int64_t size() const { return rows * columns; }

  double* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  int64_t column_stride = 1;
};

// Hands out working memory, in whole cache lines. Without any memory it only counts.
class Space {
 public:
  explicit Space(std::byte* memory = nullptr) : memory_(memory) {}

  template <typename T = double>
  T* Array(int64_t count) {
    std::byte* start = memory_ == nullptr ? nullptr : memory_ + bytes_;
    bytes_ += RoundUp(count * int64_t{sizeof(T)}, kLine * sizeof(double));
    return reinterpret_cast<T*>(start);
  }

  Matrix Take(int64_t rows, int64_t columns) {
    int64_t stride = columns <= kLine ? columns : RoundUp(columns, kLine);
    // At such a stride a column would fall into few of the cache's sets.
    if (stride > 64 && stride % 64 == 0) stride += kLine;
    return {Array(rows * stride), rows, columns, stride};
  }

  bool only_counts() const { return memory_ == nullptr; }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

// Where a recursion cuts more than kLine rows in two.
inline int64_t Half(int64_t size) { return RoundUp(size / 2, kLine); }

inline void Fill(const Matrix& a, double value) {
  for (int64_t i = 0; i < a.rows; ++i) std::fill_n(a.Row(i), a.columns, value);
}

inline void SetIdentity(const Matrix& a) {
  Fill(a, 0);
  for (int64_t i = 0; i < std::min(a.rows, a.columns); ++i) a(i, i) = 1;
}

inline void ClearAboveDiagonal(const Matrix& a) {
  for (int64_t i = 0; i < std::min(a.rows, a.columns); ++i) {
    std::fill(a.Row(i) + i + 1, a.Row(i) + a.columns, 0);
  }
}

}  // namespace pullback::internal::dense
