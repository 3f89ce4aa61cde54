#include "cuda/lowerings.h"
#include "graph/apply.h"
#include "ops/array/reduction.h"

namespace pullback::internal::cuda {

View LowerReduction(ArrayBuilder& builder, const View& x) {
  const Reduction reduction(ToShape(x.shape()), builder.node->attributes);
  Extents outer;
  Extents reduced;
  Extents inner;  // The axes after the last reduced one.
  for (int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (reduction.reduces(axis) && x.shape()[axis] > 1) {
      outer.insert(outer.end(), inner.begin(), inner.end());
      inner.clear();
      reduced.push_back(axis);
    } else {
      inner.push_back(axis);
    }
  }
  Extents order;
  Extents shape;
  for (const Extents& axes : {outer, reduced, inner}) {
    order.insert(order.end(), axes.begin(), axes.end());
    shape.push_back(1);
    for (const int64_t axis : axes) shape.back() *= x.shape()[axis];
  }
  return builder.Reduce(builder.node->op->primitive, Reshaped(Permuted(x, order), shape));
}

std::optional<MatrixLayout> LayoutForCublas(const View& matrices) {
  const IndexMap& map = matrices.maps[0];
  if (matrices.maps.size() > 1) return std::nullopt;
  for (const size_t adjacent : {2, 1}) {
    const int64_t leading = map.strides[3 - adjacent];
    if (map.strides[adjacent] == 1 && leading >= map.shape[adjacent] && map.strides[0] >= 0) {
      return MatrixLayout{adjacent == 1, leading, map.strides[0]};
    }
  }
  return std::nullopt;
}

// A product with a vector reads each element once, so it gains more from fusing than from cuBLAS.
View LowerBatchMatMul(ArrayBuilder& builder, const View& a, const View& b) {
  const DType dtype = builder.DTypeOf(a);
  const int64_t inner = a.shape().back();
  const int64_t columns = b.shape().back();
  const int64_t batch = b.size() / (inner * columns);
  const int64_t rows = a.size() / (batch * inner);
  if (!IsFloat(dtype) || rows == 1 || inner == 1 || columns == 1) {
    const View terms = builder.Map(
        Primitive::kMul, dtype, {batch, rows, inner, columns},
        {Reshaped(a, {batch, rows, inner, 1}), Reshaped(b, {batch, 1, inner, columns})});
    return builder.Reduce(Primitive::kSum, Reshaped(terms, {batch * rows, inner, columns}));
  }
  const auto operand = [&](const View& x, const Extents& shape) {
    const View matrices = Reshaped(x, shape);
    const bool in_memory = builder.arrays[x.array].kind != Array::Kind::kIota;
    if (in_memory && LayoutForCublas(matrices)) return matrices;
    // cuBLAS transposes for free, so a copy keeps the order of its source. It then reads adjacent
    // elements, and serves a product and that product's gradient alike.
    const Extents& strides = matrices.maps.back().strides;
    const Extents order = strides[1] == 1 ? Extents{0, 2, 1} : Extents{0, 1, 2};
    return Permuted(builder.SharedCopy(Permuted(matrices, order)), order);
  };
  return builder.Add({Array::Kind::kProduct,
                      dtype,
                      {batch, rows, columns},
                      {operand(a, {batch, rows, inner}), operand(b, {batch, inner, columns})}});
}

View LowerOverlapAdd(ArrayBuilder& builder, const View& windows) {
  const Attributes& attributes = builder.node->attributes;
  const int64_t axis = NormalizeAxis(attributes.Int("axis"), ToShape(windows.shape()));
  const Extents shape = AroundAxis(ResultShape(builder), axis);
  const Extents taps = {shape[0], windows.shape()[axis], windows.shape()[axis + 1], shape[2]};
  return builder.Add({.kind = Array::Kind::kOverlapSum,
                      .dtype = builder.DTypeOf(windows),
                      .shape = shape,
                      .operands = {Reshaped(windows, taps)},
                      .parameters = {attributes.Int("step"), attributes.Int("dilation")}});
}

// Each round adds to every element the one twice as far back as in the round before.
View LowerRunningSum(ArrayBuilder& builder, const View& x) {
  const auto [outer, length, inner] = ThreeAxes(x.shape());
  const bool reverse = builder.node->attributes.Bool("reverse");
  const DType wide = IsFloat(builder.DTypeOf(x)) ? kFloat64 : builder.DTypeOf(x);
  View sums = builder.Cast(x, wide);
  for (int64_t distance = 1; distance < length; distance *= 2) {
    const View zeros = builder.Fill(Tensor::Scalar(-0.0).Cast(wide), {outer, distance, inner});
    const View moved = Narrowed(sums, 1, reverse ? distance : 0, length - distance);
    sums = builder.Map(
        Primitive::kAdd, wide, x.shape(),
        {sums, reverse ? builder.Concat({moved, zeros}) : builder.Concat({zeros, moved})});
  }
  return builder.Cast(sums, builder.DTypeOf(x));
}

}  // namespace pullback::internal::cuda
