#include "ops/linalg/dense/machine.h"

#include <cmath>

namespace pullback::internal::dense {
namespace {

// About 20 µs of a product.
constexpr int64_t kWorkWorthSharing = 1 << 20;
// Copying an element takes as long as this many multiply-adds of a product.
constexpr int64_t kWorkPerCopy = 32;
// A tile of a product stays in L2 with a slab of its left operand, and has the rows to pay for
// packing the right one.
constexpr int64_t kTileRows = 144;
constexpr int64_t kTileColumns = 128;
// A triangle up to this size stays in L2, so each thread takes its own columns through all of it.
constexpr int64_t kLongestSideInStrips = 256;
constexpr int64_t kStripColumns = 64;

double LargerOrNan(double a, double b) { return a > b || std::isnan(a) ? a : b; }

// Line by line of both, so that every line that is touched is used up.
void CopyTransposed(const Matrix& to, const Matrix& from) {
  for (int64_t first = 0; first < to.columns; first += kLine) {
    const int64_t count = std::min(kLine, to.columns - first);
    for (int64_t i = 0; i < to.rows; ++i) {
      const double* source = &from(i, first);
      double* target = to.Row(i) + first;
#pragma GCC unroll 8
      for (int64_t j = 0; j < count; ++j) target[j] = source[j * from.column_stride];
    }
  }
}

}  // namespace

void Machine::InParts(int64_t size, int64_t step, int64_t work, Part part) const {
  const Machine alone(routines);
  const auto run = [&](int64_t task) {
    part(alone, task * step, std::min(step, size - task * step));
  };
  const int64_t tasks = DivideUp(size, step);
  if (threads_ != nullptr && tasks > 1 && work >= kWorkWorthSharing) return (*threads_)(tasks, run);
  for (int64_t task = 0; task < tasks; ++task) run(task);
}

void Machine::Copy(const Matrix& to, const Matrix& from) const {
  InParts(to.rows, 4 * kLine, kWorkPerCopy * to.size(),
          [&](const Machine&, int64_t first, int64_t count) {
            if (from.column_stride != 1) {
              return CopyTransposed(to.Rows(first, count), from.Rows(first, count));
            }
            for (int64_t i = first; i < first + count; ++i) {
              std::copy_n(from.Row(i), to.columns, to.Row(i));
            }
          });
}

void Machine::Multiply(const Matrix& c, Update update, const Matrix& a, const Matrix& b) const {
  if (c.size() == 0) return;
  const double factor = update == Update::kAssign || update == Update::kAdd ? 1 : -1;
  const int64_t height = DivideUp(c.rows, DivideUp(c.rows, kTileRows));
  const int64_t across = DivideUp(c.columns, kTileColumns);
  InParts(DivideUp(c.rows, height) * across, 1, c.size() * a.columns,
          [&](const Machine&, int64_t tile, int64_t) {
            const int64_t i = tile / across * height;
            const int64_t j = tile % across * kTileColumns;
            const int64_t columns = std::min(kTileColumns, c.columns - j);
            const int64_t end = update == Update::kSubtractInUpperTriangle ? j + columns : c.rows;
            const int64_t rows = std::min(height, end - i);
            if (rows <= 0) return;
            routines.Multiply(c.Block(i, j, rows, columns), factor, a.Rows(i, rows),
                              b.Columns(j, columns), update != Update::kAssign);
          });
}

void Machine::Substitute(const Triangle& t, const Matrix& b) const {
  if (b.rows > kLongestSideInStrips) return SubstituteByHalves(t, b);
  InParts(b.columns, kStripColumns, b.size() * b.rows,
          [&](const Machine& alone, int64_t first, int64_t count) {
            const Matrix strip = b.Columns(first, count);
            b.rows > kLine ? alone.SubstituteByHalves(t, strip) : SubstituteByRows(t, strip);
          });
}

void Machine::SubstituteByHalves(const Triangle& t, const Matrix& b) const {
  struct Range {
    int64_t first;
    int64_t count;
  };
  Range early = {0, Half(b.rows)};
  Range late = {early.count, b.rows - early.count};
  if (!t.lower) std::swap(early, late);
  const auto block = [&](Range i, Range j) {
    return t.matrix.Block(i.first, j.first, i.count, j.count);
  };
  const auto rows = [&](Range i) { return b.Rows(i.first, i.count); };
  Substitute({block(early, early), t.lower, t.unit_diagonal}, rows(early));
  Multiply(rows(late), Update::kSubtract, block(late, early), rows(early));
  Substitute({block(late, late), t.lower, t.unit_diagonal}, rows(late));
}

void Machine::SubstituteByRows(const Triangle& t, const Matrix& b) const {
  const auto at = [&](int64_t step) { return t.lower ? step : b.rows - 1 - step; };
  for (int64_t step = 0; step < b.rows; ++step) {
    const int64_t j = at(step);
    if (!t.unit_diagonal) routines.Assign(b.columns, b.Row(j), {1 / t.matrix(j, j), b.Row(j)});
    for (int64_t later = step + 1; later < b.rows; ++later) {
      routines.Add(b.columns, b.Row(at(later)), {-t.matrix(at(later), j), b.Row(j)});
    }
  }
}

double Machine::Largest(const Matrix& a) const {
  double largest = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    largest = LargerOrNan(largest, routines.Largest(a.columns, a.Row(i)));
  }
  return largest;
}

double Machine::Largest(const Triangle& t) const {
  double largest = 0;
  for (int64_t i = 0; i < t.matrix.rows; ++i) {
    largest = LargerOrNan(largest, t.lower ? routines.Largest(i + 1, t.matrix.Row(i))
                                           : routines.Largest(t.matrix.rows - i, &t.matrix(i, i)));
  }
  return largest;
}

double Machine::Normalize(const Matrix& a) const {
  const double largest = Largest(a);
  if (std::isnan(largest)) return largest;
  constexpr int kMostExponent = 1000;  // The factor and its reciprocal are both normal.
  const double scale = std::ldexp(
      1, largest == 0 ? 0 : std::clamp(std::ilogb(largest), -kMostExponent, kMostExponent));
  for (int64_t i = 0; i < a.rows; ++i) routines.Assign(a.columns, a.Row(i), {1 / scale, a.Row(i)});
  return scale;
}

}  // namespace pullback::internal::dense
