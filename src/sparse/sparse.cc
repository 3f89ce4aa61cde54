// Columns that share no row can be computed by one directional derivative, and so can rows that
// share no column. A greedy colouring finds such groups.
#include "pullback/sparse.h"

#include <algorithm>

#include "autodiff/path.h"
#include "ops/control/subgraphs.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/index.h"
#include "sparse/dependence.h"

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

IndexLists Transposed(const IndexLists& lists, int count) {
  IndexLists transposed(count);
  for (int index = 0; index < std::ssize(lists); ++index) {
    for (const int other : lists[index]) transposed[other].push_back(index);
  }
  return transposed;
}

size_t Longest(const IndexLists& lists) {
  size_t longest = 0;
  for (const std::vector<int>& list : lists) longest = std::max(longest, list.size());
  return longest;
}

struct Colouring {
  // Two lines get different colours if one crossing line meets both.
  Colouring(const IndexLists& lines, const IndexLists& crossing) {
    std::vector<int> taken_near;  // For each colour, the last line that could not have it.
    for (int line = 0; line < std::ssize(lines); ++line) {
      for (const int across : lines[line]) {
        for (const int other : crossing[across]) {
          if (other >= line) break;
          taken_near[colours[other]] = line;
        }
      }
      const auto free = std::ranges::find_if(taken_near, [&](int taker) { return taker != line; });
      colours.push_back(free - taken_near.begin());
      if (free == taken_near.end()) taken_near.push_back(-1);
    }
    count = static_cast<int>(taken_near.size());
  }

  // For each colour, an array like `like` with ones at its lines.
  Value Directions(Value like) const {
    Tensor ones(kBool, {count, std::ssize(colours)});
    for (size_t line = 0; line < colours.size(); ++line) {
      ones.values<bool>()[colours[line] * colours.size() + line] = true;
    }
    return Reshape(like.builder()->AddConstant(ones.Cast(like.dtype())),
                   Joined({count}, like.shape()));
  }

  std::vector<int64_t> colours;
  int count = 0;
};

SparseDerivative BuildSparseJacobian(Builder& builder, Value y, Value x) {
  SparsityPattern pattern = {.rows = CountOf(y), .columns = CountOf(x), .column_starts = {0}};
  const IndexLists rows = ColumnsOfEachRow(builder, y, x);
  const IndexLists columns = Transposed(rows, pattern.columns);
  // The longest row is a lower bound on the colours of the columns, and likewise the other way.
  const bool forward = Longest(rows) <= Longest(columns);
  const Colouring colouring = forward ? Colouring(columns, rows) : Colouring(rows, columns);
  const Value compressed =
      forward ? Vmap(colouring.Directions(x), [&](Value tangent) { return Jvp(y, x, tangent); })
              : Vmap(colouring.Directions(y), [&](Value upstream) {
                  return Grad(y, x, {.upstream = upstream, .zeros_if_unused = true});
                });

  std::vector<int64_t> places;
  for (int column = 0; column < pattern.columns; ++column) {
    for (const int row : columns[column]) {
      pattern.row_indices.push_back(row);
      places.push_back(forward ? colouring.colours[column] * pattern.rows + row
                               : colouring.colours[row] * pattern.columns + column);
    }
    Require(std::in_range<int>(places.size()), "the matrix has too many nonzeros");
    pattern.column_starts.push_back(static_cast<int>(places.size()));
  }
  return {std::move(pattern),
          Gather(Flatten(compressed, 0), builder.AddConstant(Tensor(TensorView(places)))),
          colouring.count};
}

SparseDerivative BuildSparse(const char* op, const Operand& y, Value x,
                             Value (*differentiated)(Value y, Value x)) {
  SparseDerivative derivative;
  derivative.values = Build(op, {y, x}, [&](Builder& builder) {
    RequireUsed(builder, y.value(), {x});
    derivative = BuildSparseJacobian(builder, differentiated(y.value(), x), x);
    return derivative.values;
  });
  return derivative;
}

}  // namespace
}  // namespace internal

SparseDerivative SparseJacobian(Operand y, Value x) {
  return internal::BuildSparse("SparseJacobian", y, x, [](Value result, Value) { return result; });
}

SparseDerivative SparseHessian(Operand y, Value x) {
  return internal::BuildSparse("SparseHessian", y, x,
                               [](Value result, Value wrt) { return Grad(result, wrt); });
}

}  // namespace pullback
