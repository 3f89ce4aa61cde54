#include "ops/array/reduction.h"

#include <limits>

#include "base/visit_dtype.h"
#include "graph/scalar_math.h"
#include "pullback/ops/math.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {

Reduction::Reduction(const Shape& shape, const Ints& axes, bool keep_dims)
    : shape_(shape), reduced_(shape.size(), axes.empty()), options_{axes, keep_dims} {
  for (int64_t& axis : options_.axes) {
    axis = NormalizeAxis(axis, shape);
    Require(!reduced_[axis], "axis ", axis, " is given twice");
    reduced_[axis] = true;
  }
}

Shape Reduction::KeptShape() const {
  Shape shape = shape_;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (reduces(axis)) shape[axis] = 1;
  }
  return shape;
}

Shape Reduction::ResultShape() const {
  if (options_.keep_dims) return KeptShape();
  Shape shape;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (!reduces(axis)) shape.push_back(shape_[axis]);
  }
  return shape;
}

Dim Reduction::Count() const {
  Dim count = 1;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (reduces(axis)) count = count * shape_[axis];
  }
  return count;
}

Attributes ToAttributes(const ReduceOptions& options) {
  return {{"axes", options.axes}, {"keep_dims", options.keep_dims}};
}

OpDef Reducer(std::string name, std::string summary, int arity,
              std::function<Value(const Call&, const Reduction&)> formula) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = arity,
          .attributes = {{"axes", Ints()}, {"keep_dims", false}},
          .expand = [formula = std::move(formula)](const Call& call) {
            return formula(call, Reduction(BroadcastOperandShapes(call), call.attributes));
          }};
}

Value Deviations(Value x, const Ints& axes) {
  RequireDomain(x, Domain::kFloats);
  const Reduction reduction(x.shape(), axes, true);
  Value first = StopGradient(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (reduction.reduces(axis)) first = Narrow(first, axis, 0, MinDim(x.dim(axis), 1));
  }
  const Value shifted = x - Sum(first, reduction.kept());  // There may be no first.
  return shifted - Mean(shifted, reduction.kept());
}

Exponentials ShiftedExponentials(Value x, const Ints& axes) {
  RequireDomain(x, Domain::kFloats);
  Exponentials e;
  const Value largest = StopGradient(Max(x, {axes, true}));
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  e.shift = Where(largest == -kInfinity, 0, largest);
  e.shifted = Where(x == kInfinity, 0, x - e.shift);
  e.terms = Exp(e.shifted);
  e.sum = Sum(e.terms, {axes, true});
  e.positive_sum = Where(e.sum == 0, 1, e.sum);
  return e;
}

Tensor ReductionIdentity(Primitive reduction, DType dtype) {
  return VisitArithmetic(dtype, [&]<typename Number>() {
    return VisitCombiner<Number>(reduction, []<Primitive kCombine, typename T>() {
      return Tensor::Scalar(IdentityOf<kCombine, T>());
    });
  });
}

}  // namespace pullback::internal
