#include <array>

#include "compiler/lowerings.h"

namespace pullback::internal {
namespace {

// Each tile reads the whole right operand, which this many rows pay for.
constexpr int64_t kFewestProductRows = 32;
// A right operand beyond this does not stay in L2, and needs more rows still.
constexpr int64_t kCachedOperandBytes = 512 << 10;

struct Product {
  int64_t rows;
  int64_t inner;
  int64_t columns;
  bool inner_is_outermost;  // In the left operand, as when it is a transposed batch.
};

View Transposed(View matrices) {
  const size_t last = matrices.shape.size() - 1;
  std::swap(matrices.shape[last], matrices.shape[last - 1]);
  std::swap(matrices.strides[last], matrices.strides[last - 1]);
  return matrices;
}

View BatchAxes(View matrices) {
  matrices.shape.resize(matrices.shape.size() - 2);
  matrices.strides.resize(matrices.shape.size());
  return matrices;
}

// A weight gradient sums over the batch. Summing tile by tile spares storing both operands, and
// costs a result for each chunk.
bool IsBetterByPartials(const Product& p, DType dtype) {
  const int64_t result_size = p.rows * p.columns;
  return p.inner * result_size >= 1 << 16 && result_size * SizeOf(dtype) <= kCachedOperandBytes &&
         p.inner * (p.rows + p.columns) >= 8 * result_size && p.inner_is_outermost;
}

void AddProduct(LoopBuilder& builder, Operation operation, const Product& p, const View& result) {
  const DType dtype = builder.DTypeOf(result);
  const size_t rows_loop = operation.loops.size() - kKernelLoops;
  const int64_t batch = result.size() / (p.rows * p.columns);
  const bool large_right = p.inner * p.columns * SizeOf(dtype) > kCachedOperandBytes;
  if (batch >= kFewestRowsToSplit || (batch > 1 && p.rows < 2 * kFewestProductRows)) {
    ChooseSplit(operation, rows_loop);
  } else if (batch == 1 && IsBetterByPartials(p, dtype)) {
    operation.split = rows_loop + 1;
    operation.fewest_rows = kFewestProductRows;
    builder.AddWithPartials(std::move(operation), Primitive::kSum, result);
    return;
  } else if (p.columns > p.rows &&
             p.rows < (large_right ? 4 * kFewestProductRows : kFewestRowsToSplit)) {
    operation.split = rows_loop + 2;
    operation.fewest_rows = 4 * kCacheLine / SizeOf(dtype);
  } else {
    operation.split = rows_loop;
    operation.fewest_rows = large_right ? 2 * kFewestProductRows : kFewestProductRows;
  }
  builder.Add(std::move(operation));
}

}  // namespace

View LowerBatchMatMul(LoopBuilder& builder, View a, View b) {
  const View result = AllocateResult(builder);
  const DType dtype = builder.DTypeOf(result);
  const size_t last = result.shape.size() - 1;
  // With a vector on one side, the transposed product may read the matrix along its memory.
  View c = result;
  if ((c.shape[last] == 1 && a.strides[last] != 1 && a.strides[last - 1] == 1) ||
      (c.shape[last - 1] == 1 && b.strides[last] != 1 && b.strides[last - 1] == 1)) {
    std::tie(a, b, c) = std::tuple(Transposed(b), Transposed(a), Transposed(c));
  }
  const Product p = {c.shape[last - 1], a.shape[last], c.shape[last],
                     c.shape[last - 1] == 1 || a.strides[last] > a.strides[last - 1]};
  const bool by_dots = p.columns == 1 && IsFloat(dtype);
  if (by_dots) a = builder.WithUnitStride(a, last);
  b = builder.WithUnitStride(b, by_dots ? last - 1 : last);

  Operation operation = LoopsOver(std::array{BatchAxes(c), BatchAxes(a), BatchAxes(b)});
  const auto add_loop = [&](int64_t size, const std::array<int64_t, 3>& strides) {
    operation.loops.push_back(size);
    for (size_t i = 0; i < strides.size(); ++i) operation.arrays[i].strides.push_back(strides[i]);
  };
  if (operation.loops[0] == 1) {
    operation.loops.clear();
    for (Access& access : operation.arrays) access.strides.clear();
  }
  add_loop(p.rows, {c.strides[last - 1], a.strides[last - 1], 0});
  add_loop(p.inner, {0, a.strides[last], b.strides[last - 1]});
  add_loop(p.columns, {1, 0, 1});
  operation.kernel = by_dots ? FindMatVec(builder.set(), dtype) : FindMatMul(builder.set(), dtype);
  const int64_t vector_columns = by_dots ? 1 : RoundUp(p.columns, kCacheLine / SizeOf(dtype));
  // A multiply-add takes half the time of a pass that stores.
  operation.nanoseconds = NanosecondsToStream(result.size() / p.columns * vector_columns, dtype) *
                              static_cast<double>(p.inner) / 2 +
                          NanosecondsToStream(a.size(), dtype);
  AddProduct(builder, std::move(operation), p, result);
  return result;
}

}  // namespace pullback::internal
