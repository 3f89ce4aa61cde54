// Each entry is read from a sum of columns, by forward mode, or from a sum of rows, by reverse
// mode. In a symmetric matrix it may be read from its mirror image.
#include "pullback/sparse.h"

#include <algorithm>

#include "autodiff/path.h"
#include "ops/control/subgraphs.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/index.h"
#include "pullback/ops/slice.h"
#include "sparse/colouring.h"

namespace pullback {
namespace internal {
namespace {

int CountOf(Value value) {
  const Dim count = ElementCount(value.shape());
  Require(count.is_known(), "a sparsity pattern needs fixed sizes, not ", value.shape());
  Require(std::in_range<int>(count.size()), value.shape(), " has too many elements");
  return static_cast<int>(count.size());
}

// The tangent's graph shows what a stated derivative lets through, which y's own graph does not.
IndexLists ColumnsOfEachRow(Builder& builder, Value y, Value x) {
  const int first = builder.node_count();
  const Value tangent = builder.AddArgument(TypeOf(x));
  const Value moved = Jvp(y, x, tangent);
  const Function linear = ExtractFunction(builder, {&moved, 1}, {&tangent, 1});
  Values nothing;
  builder.Compact(first, nothing);
  return FindDependence(Expand(linear, {}, builder.ops()));
}

// For each colour, an array like `like` with ones at its lines.
Value Directions(const Colouring& colouring, Value like) {
  const int64_t lines = std::ssize(colouring.colours);
  Tensor ones(kBool, {colouring.count, lines});
  for (int64_t line = 0; const int colour : colouring.colours) {
    if (colour != Colouring::kNone) ones.values<bool>()[colour * lines + line] = true;
    ++line;
  }
  return Reshape(like.builder()->AddConstant(ones.Cast(like.dtype())),
                 Joined({colouring.count}, like.shape()));
}

class SparseMatrix {
 public:
  SparseMatrix(Value y, Value x)
      : y_(y),
        x_(x),
        row_count_(CountOf(y)),
        column_count_(CountOf(x)),
        rows_(ColumnsOfEachRow(*x.builder(), y, x)),
        columns_(Transposed(rows_, column_count_)) {}

  bool HasSymmetricPattern() const { return rows_ == columns_; }

  SparseDerivative InBothModes() const {
    const Separation rows = SeparateLongest(rows_, column_count_);
    const Separation columns = SeparateLongest(columns_, row_count_);
    const bool by_rows = rows.fewest_directions <= columns.fewest_directions;
    const auto is_forward = [&](int column, int row) {
      return by_rows ? !rows.whole[row] : columns.whole[column];
    };
    const Colouring forward(columns_, row_count_, is_forward);
    const Colouring reverse(rows_, column_count_,
                            [&](int row, int column) { return !is_forward(column, row); });
    Values sums;
    if (forward.count > 0) sums.push_back(ColumnSums(forward));
    if (reverse.count > 0) sums.push_back(RowSums(reverse));
    return Gathered(sums, forward.count + reverse.count, [&](int row, int column) {
      return is_forward(column, row) ? PlaceInColumnSums(forward, row, column)
                                     : int64_t{forward.count} * row_count_ +
                                           int64_t{reverse.colours[row]} * column_count_ + column;
    });
  }

  // Of two mirror images, the one in the shorter row has fewer others to be kept apart from.
  SparseDerivative BySymmetry() const {
    const auto is_read = [&](int column, int row) {
      return std::pair(rows_[row].size(), row) <= std::pair(rows_[column].size(), column);
    };
    const Colouring colouring(columns_, row_count_, is_read);
    return Gathered(colouring.count > 0 ? Values{ColumnSums(colouring)} : Values(), colouring.count,
                    [&](int row, int column) {
                      if (!is_read(column, row)) std::swap(row, column);
                      return PlaceInColumnSums(colouring, row, column);
                    });
  }

 private:
  Value ColumnSums(const Colouring& colouring) const {
    return Flatten(
        Vmap(Directions(colouring, x_), [&](Value tangent) { return Jvp(y_, x_, tangent); }), 0);
  }

  Value RowSums(const Colouring& colouring) const {
    const auto gradient = [&](Value upstream) {
      return Grad(y_, x_, {.upstream = upstream, .zeros_if_unused = true});
    };
    return Flatten(Vmap(Directions(colouring, y_), gradient), 0);
  }

  int64_t PlaceInColumnSums(const Colouring& colouring, int row, int column) const {
    return int64_t{colouring.colours[column]} * row_count_ + row;
  }

  // `place_of` gives an entry's position in the sums, laid end to end.
  SparseDerivative Gathered(const Values& sums, int directions,
                            absl::FunctionRef<int64_t(int, int)> place_of) const {
    SparsityPattern pattern = {.rows = row_count_, .columns = column_count_, .column_starts = {0}};
    std::vector<int64_t> places;
    for (int column = 0; column < column_count_; ++column) {
      for (const int row : columns_[column]) {
        pattern.row_indices.push_back(row);
        places.push_back(place_of(row, column));
      }
      Require(std::in_range<int>(places.size()), "the matrix has too many nonzeros");
      pattern.column_starts.push_back(static_cast<int>(places.size()));
    }
    Builder& builder = *x_.builder();
    if (sums.empty()) return {std::move(pattern), Full(builder, {y_.dtype(), {0}}, 0)};
    const Value all =
        sums.size() == 1 ? sums[0] : Concat({sums[0], CastIfNeeded(sums[1], y_.dtype())}, 0);
    return {std::move(pattern), Gather(all, builder.AddConstant(Tensor(TensorView(places)))),
            directions};
  }

  Value y_;
  Value x_;
  int row_count_;
  int column_count_;
  IndexLists rows_;
  IndexLists columns_;
};

SparseDerivative BuildSparse(const char* op, const Operand& y, Value x,
                             SparseDerivative (*derive)(Value y, Value x)) {
  SparseDerivative derivative;
  derivative.values = Build(op, {y, x}, [&](Builder& builder) {
    RequireUsed(builder, y.value(), {x});
    derivative = derive(y.value(), x);
    return derivative.values;
  });
  return derivative;
}

SparseDerivative BuildJacobian(Value y, Value x) { return SparseMatrix(y, x).InBothModes(); }

// A stated gradient can make the pattern lopsided, and so can an op that hides its own.
SparseDerivative BuildHessian(Value y, Value x) {
  const SparseMatrix hessian(Grad(y, x), x);
  return hessian.HasSymmetricPattern() ? hessian.BySymmetry() : hessian.InBothModes();
}

}  // namespace
}  // namespace internal

SparseDerivative SparseJacobian(Operand y, Value x) {
  return internal::BuildSparse("SparseJacobian", y, x, internal::BuildJacobian);
}

SparseDerivative SparseHessian(Operand y, Value x) {
  return internal::BuildSparse("SparseHessian", y, x, internal::BuildHessian);
}

}  // namespace pullback
