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
