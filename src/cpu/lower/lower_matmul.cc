#include <algorithm>
#include <array>

#include "cpu/lower/lower_large_matmul.h"
#include "cpu/lower/lowerings.h"

namespace pullback::internal {
namespace {

constexpr int64_t kFewestProductRows = 2 * kProductTileRows;

View Transposed(View matrices) {
  const size_t last = matrices.shape.size() - 1;
  std::swap(matrices.shape[last], matrices.shape[last - 1]);
  std::swap(matrices.strides[last], matrices.strides[last - 1]);
  return matrices;
}

View Axes(View view, size_t first, size_t end) {
  view.shape = Extents(view.shape.begin() + first, view.shape.begin() + end);
  view.strides = Extents(view.strides.begin() + first, view.strides.begin() + end);
  return view;
}

View BatchAxes(const View& matrices) { return Axes(matrices, 0, matrices.shape.size() - 2); }

// The same elements in as few axes as possible, and one at least.
View Merged(const View& view) {
  const Operation loops = LoopsOver(std::array{view});
  return {{view.offset, loops.loops, loops.arrays[0].strides}, view.buffer};
}

// A weight gradient sums over the batch, which lies outermost in its left operand. Summing tile by
// tile spares storing both operands, and costs a result for each chunk.
bool IsBetterByPartials(const NestedMatrix& a, int64_t columns, DType dtype) {
  const int64_t rows = a.rows.size();
  const int64_t inner = a.columns.size();
  const int64_t size = rows * columns;
  return a.batch.size() == 1 && (rows == 1 || a.columns.strides[0] > a.rows.strides[0]) &&
         inner * size >= kFewestMultiplyAddsForPartials && size * SizeOf(dtype) <= kCachedBytes &&
         inner * (rows + columns) >= kLeastOperandsOverPartial * size;
}

// Whether such a sum over images is better taken a line at a time, because the images are too few
// to share out or too large for the cache.
bool IsBetterByLines(const NestedMatrix& a, int64_t columns, DType dtype) {
  constexpr int64_t kShortestLine = 32;
  const Extents& inner = a.columns.shape;
  return inner.size() > 1 && inner.back() >= kShortestLine &&
         (inner[0] < kFewestRowsToSplit ||
          a.columns.size() / inner[0] * columns * SizeOf(dtype) > kCachedBytes);
}

void AddLoop(Operation& product, int64_t size, const std::array<int64_t, 3>& strides) {
  product.loops.push_back(size);
  for (size_t i = 0; i < strides.size(); ++i) product.arrays[i].strides.push_back(strides[i]);
}

// Whether the product is a sum over many windows, each with long runs, for a few columns.
bool HasFewColumnsOfWindows(const NestedMatrix& a, int64_t columns) {
  constexpr int64_t kFewestColumns = 8;
  constexpr int64_t kShortestRun = 32;
  return columns < kFewestColumns && a.rows.strides.back() == 1 &&
         a.rows.shape.back() >= kShortestRun && a.columns.shape.back() >= kLeastDepthInPlace &&
         a.batch.shape.empty() && IsBetterByPartials(a, columns, kFloat32);
}

class ProductLoops {
 public:
  // The result and `b` have unit column strides.
  ProductLoops(LoopBuilder& builder, const NestedMatrix& a, const View& b, const View& result)
      : builder_(builder),
        a_(a),
        result_(result),
        dtype_(builder.DTypeOf(result)),
        rows_(a.rows.size()),
        inner_(a.columns.size()),
        columns_(result.shape.back()),
        operation_(LoopsOver(std::array{BatchAxes(result), a.batch, BatchAxes(b)})) {
    if (a.batch.size() == 1) {
      operation_.loops.clear();
      for (Access& access : operation_.arrays) access.strides.clear();
    }
    batch_loops_ = operation_.loops.size();
    const size_t row_axis = result.shape.size() - 2;
    result_row_stride_ = result.strides[row_axis];
    right_row_stride_ = b.strides[row_axis];
  }

  void Add(bool by_dots) && {
    const bool partial = IsBetterByPartials(a_, columns_, dtype_);
    const bool by_lines = partial && IsBetterByLines(a_, columns_, dtype_);
    // The kernel runs the last level of the rows, and the last two of the inner axis unless tiling
    // needs the outer of those.
    const size_t row_levels = a_.rows.shape.size();
    const size_t inner_levels = a_.columns.shape.size();
    const bool two_in_kernel =
        !by_lines && inner_levels >= (partial ? 3 : 2) && a_.columns.strides[inner_levels - 2] >= 0;
    const size_t outer_inner_levels = inner_levels - (two_in_kernel ? 2 : 1);
    // Partial sums take each piece of the right operand through all the rows.
    const size_t leading_levels = partial ? outer_inner_levels : 0;
    for (size_t level = 0; level < leading_levels; ++level) AddInnerLoop(level);
    for (size_t level = 0; level + 1 < row_levels; ++level) AddRowLoop(level);
    for (size_t level = leading_levels; level < outer_inner_levels; ++level) AddInnerLoop(level);
    AddRowLoop(row_levels - 1);
    AddInnerLoop(inner_levels - 1);
    AddLoop(operation_, columns_, {1, 0, 1});
    operation_.parameters = {1};
    if (two_in_kernel) FoldIntoKernel(inner_levels - 2);

    operation_.kind = Operation::Kind::kProduct;
    if (!two_in_kernel) operation_.computes = Primitive::kBatchMatMul;
    operation_.kernel =
        by_dots ? FindMatVec(builder_.set(), dtype_) : FindMatMul(builder_.set(), dtype_);
    const int64_t left_size = result_.size() / columns_ * inner_;
    operation_.nanoseconds =
        NanosecondsToStream(left_size, dtype_) *
        (by_dots ? 1
                 : static_cast<double>(RoundUp(columns_, kCacheLine / SizeOf(dtype_))) *
                       kPassesToMultiplyAdd);
    if (partial) {
      const size_t level = by_lines && a_.columns.shape[0] < kFewestRowsToSplit ? 1 : 0;
      operation_.split = level < outer_inner_levels ? level : operation_.loops.size() - 2;
      builder_.AddWithPartials(std::move(operation_), Primitive::kSum, result_);
    } else {
      SplitResult(row_levels - 1);
      builder_.Add(std::move(operation_));
    }
  }

 private:
  void AddRowLoop(size_t level) {
    AddLoop(
        operation_, a_.rows.shape[level],
        {RowMajorStrides(a_.rows.shape)[level] * result_row_stride_, a_.rows.strides[level], 0});
  }
  void AddInnerLoop(size_t level) {
    AddLoop(operation_, a_.columns.shape[level],
            {0, a_.columns.strides[level],
             RowMajorStrides(a_.columns.shape)[level] * right_row_stride_});
  }
  void FoldIntoKernel(size_t level) {
    const int64_t runs = a_.columns.shape[level];
    operation_.parameters = {runs, a_.columns.strides[level]};
    operation_.arrays[1].reach = (runs - 1) * a_.columns.strides[level];
    operation_.arrays[2].reach = (runs - 1) * a_.columns.shape.back() * right_row_stride_;
  }

  void SplitResult(size_t outer_row_loops) {
    const size_t row_loop = operation_.loops.size() - kKernelLoops;
    const auto outer = std::span(operation_.loops).first(batch_loops_ + outer_row_loops);
    const auto long_enough =
        std::ranges::find_if(outer, [](int64_t size) { return size >= kFewestRowsToSplit; });
    const int64_t rows = operation_.loops[row_loop];
    const bool large_right = inner_ * columns_ * SizeOf(dtype_) > kL2Bytes;
    if (long_enough != outer.end()) {
      operation_.split = long_enough - outer.begin();
    } else if (columns_ > rows_ &&
               rows_ < (large_right ? kFewestRowsForLargeRight : kFewestRowsToSplit)) {
      operation_.split = row_loop + 2;  // Each thread then reads its own part of the right operand.
      operation_.fewest_rows = kNarrowestStripBytes / SizeOf(dtype_);
    } else if (outer.empty() || rows >= 4 * kFewestProductRows) {
      operation_.split = row_loop;
      operation_.fewest_rows = kFewestProductRows;
      operation_.in_register_tiles = true;
    }
  }

  LoopBuilder& builder_;
  const NestedMatrix& a_;
  const View& result_;
  DType dtype_;
  int64_t rows_;
  int64_t inner_;
  int64_t columns_;
  Operation operation_;
  size_t batch_loops_ = 0;
  int64_t result_row_stride_ = 0;
  int64_t right_row_stride_ = 0;
};

// The filters' gradient for a few outputs is taken transposed, so that the taps and their channels
// fill the vectors.
View SumIntoFewRows(LoopBuilder& builder, const NestedMatrix& a, const View& b) {
  const int64_t few = b.shape[1];
  const View result = builder.Allocate(builder.DTypeOf(b), {few, a.rows.size()});
  Operation product = {
      .kind = Operation::Kind::kProduct,
      .kernel = FindMatMul(builder.set(), builder.DTypeOf(b)),
      .parameters = {1},
      .arrays = {{result.buffer, 0}, {b.buffer, b.offset}, {a.rows.buffer, a.rows.offset}},
      .nanoseconds = kPassesToMultiplyAdd *
                     NanosecondsToStream(result.size() * a.columns.size(), builder.DTypeOf(b))};
  const auto add_pixels = [&](size_t level) {
    AddLoop(product, a.columns.shape[level],
            {0, RowMajorStrides(a.columns.shape)[level] * b.strides[0], a.columns.strides[level]});
  };
  const auto add_taps = [&](size_t level) {
    AddLoop(product, a.rows.shape[level],
            {RowMajorStrides(a.rows.shape)[level], 0, a.rows.strides[level]});
  };
  const size_t outer_pixels = a.columns.shape.size() - 1;
  const size_t outer_taps = a.rows.shape.size() - 1;
  for (size_t level = 0; level < outer_pixels; ++level) add_pixels(level);
  for (size_t level = 0; level < outer_taps; ++level) add_taps(level);
  AddLoop(product, few, {a.rows.size(), b.strides[1], 0});
  add_pixels(outer_pixels);
  add_taps(outer_taps);
  if (outer_pixels == 0) product.split = product.loops.size() - 2;
  ChooseSplit(product, outer_pixels);
  builder.AddWithPartials(std::move(product), Primitive::kSum, result);
  return Transposed(result);
}

}  // namespace

std::optional<NestedMatrix> AsNestedMatrix(const View& source, const Extents& shape) {
  const size_t first = shape.size() - 2;
  for (size_t axis = first; axis <= source.shape.size(); ++axis) {
    const View leading = Axes(source, first, axis);
    if (leading.size() == shape[first]) {
      return NestedMatrix{Merged(leading), Merged(Axes(source, axis, source.shape.size())),
                          Axes(source, 0, first)};
    }
  }
  return std::nullopt;
}

bool SuitsTheKernel(const NestedMatrix& a, int64_t columns) {
  if (HasFewColumnsOfWindows(a, columns)) return true;
  const Extents& inner = a.columns.shape;
  const int64_t depth = inner.back() * (inner.size() > 1 ? inner[inner.size() - 2] : 1);
  // Each run of rows reads the whole right operand, and so needs to be long if that leaves the
  // cache.
  int64_t read_at_once = a.columns.size();
  if (IsBetterByPartials(a, columns, kFloat32)) {
    read_at_once = IsBetterByLines(a, columns, kFloat32) ? inner.back() : read_at_once / inner[0];
  }
  const bool right_is_cached = read_at_once * columns * SizeOf(kFloat32) <= kL2Bytes;
  return columns > 1 &&
         a.rows.shape.back() >=
             (right_is_cached ? kFewestRowsInPlace : kFewestRowsInPlaceForLargeRight) &&
         depth >= kLeastDepthInPlace;
}

View LowerNestedMatMul(LoopBuilder& builder, const NestedMatrix& a, const View& b) {
  if (HasFewColumnsOfWindows(a, b.shape.back())) {
    return SumIntoFewRows(builder, a, b);
  }
  const View result = AllocateResult(builder);
  ProductLoops(builder, a, AsRightOperand(builder, b), result).Add(false);
  return result;
}

View LowerBatchMatMul(LoopBuilder& builder, View a, View b) {
  if (const std::optional<View> large = LowerLargeMatMul(builder, a, b)) return *large;
  const size_t last = a.shape.size() - 1;
  // With a vector on one side, the transposed product may read the matrix along its memory.
  const bool transpose =
      (b.shape[last] == 1 && a.strides[last] != 1 && a.strides[last - 1] == 1) ||
      (a.shape[last - 1] == 1 && b.strides[last] != 1 && b.strides[last - 1] == 1);
  const bool in_place =
      !transpose && last > 1 && builder.destination && builder.destination->strides[last] == 1;
  const View result = in_place ? *builder.destination : AllocateResult(builder);
  View c = result;
  if (transpose) std::tie(a, b, c) = std::tuple(Transposed(b), Transposed(a), Transposed(c));
  const bool by_dots = c.shape[last] == 1 && IsFloat(builder.DTypeOf(c));
  if (by_dots) a = builder.WithUnitStride(a, last);
  b = builder.WithUnitStride(b, by_dots ? last - 1 : last);
  ProductLoops(builder, {Axes(a, last - 1, last), Axes(a, last, last + 1), BatchAxes(a)}, b, c)
      .Add(by_dots);
  return result;
}

}  // namespace pullback::internal
