#include "ops/linalg/dense/rotations.h"

#include <numeric>

namespace pullback::internal::dense {

bool Bands::Diagonalize(absl::FunctionRef<void(int64_t, int64_t)> sweep) const {
  constexpr int64_t kMostSweepsPerRow = 60;  // Two are usual.
  const auto splits_after = [&](int64_t i) {
    const double rounding = 0x1p-53 * (std::abs(diagonal[i]) + std::abs(diagonal[i + 1]));
    if (std::abs(beside[i]) <= rounding + 1e-140) beside[i] = 0;
    return beside[i] == 0;
  };
  for (int64_t last = size - 1, sweeps = 0; last > 0;) {
    int64_t first = last;
    while (first > 0 && !splits_after(first - 1)) --first;
    if (first == last) {
      --last;
    } else if (++sweeps > kMostSweepsPerRow * size) {
      return false;
    } else {
      sweep(first, last);
    }
  }
  return true;
}

Basis::Basis(Space& space, int64_t n)
    : padded_(space.Take(n, RoundUp(n, kLine))),
      rotations_(space.Array<Rotation>(kMostSweeps * n)) {}

Matrix Basis::Reset() {
  SetIdentity(padded_);
  return padded_.Columns(0, padded_.rows);
}

Rotation* Basis::AddSweep(const Machine& machine, int64_t first, int64_t last) {
  if (count_ == kMostSweeps) Rows(machine);
  sweeps_[count_] = {first, last};
  return rotations_ + count_++ * padded_.rows;
}

Matrix Basis::Rows(const Machine& machine) {
  constexpr int64_t kStripColumns = 4 * kLine;
  int64_t rotations = 0;
  for (const auto [first, last] : std::span(sweeps_).first(count_)) rotations += last - first;
  machine.InParts(padded_.columns, kStripColumns, 4 * rotations * padded_.columns,
                  [&](const Machine&, int64_t first, int64_t count) {
                    Turn(machine.routines, padded_.Columns(first, count));
                  });
  count_ = 0;
  return padded_.Columns(0, padded_.rows);
}

// Window by window, in which each sweep stays one row behind the one before it.
void Basis::Turn(const Routines& routines, const Matrix& strip) const {
  constexpr int64_t kWindowRows = 64;
  for (int64_t start = 0; start < strip.rows + count_; start += kWindowRows) {
    for (int64_t k = 0; k < count_; ++k) {
      const int64_t first = std::max(sweeps_[k].first, start - k);
      const int64_t last = std::min(sweeps_[k].last, start + kWindowRows - k);
      const Rotation* all = rotations_ + k * strip.rows;
      if (first < last) routines.Rotate(strip.From(first, 0), {all + first, all + last});
    }
  }
}

void SortPositions(const double* values, int64_t n, int64_t* order) {
  std::iota(order, order + n, 0);
  std::sort(order, order + n, [&](int64_t i, int64_t j) {
    return values[i] < values[j] || (values[i] == values[j] && i < j);
  });
}

double SignOfLargest(int64_t n, const double* x) {
  double least = 0;
  double greatest = 0;
  for (const double element : std::span(x, n)) {
    least = std::min(least, element);
    greatest = std::max(greatest, element);
  }
  return -least > greatest ? -1 : 1;
}

}  // namespace pullback::internal::dense
