// Operators that work along whole axes.
#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

using Reducer = Value (*)(Operand, const ReduceOptions&);

// `floats` says that it computes integers in float64.
OnnxOperator Reducing(Reducer reduce, bool floats = false) {
  return [=](OnnxCall n) {
    const Value x = floats && !IsFloat(n[0].dtype()) ? Cast(n[0], kFloat64) : n[0];
    const ReduceOptions options = {n.ListOrInput("axes", 1), n.Flag("keepdims", true)};
    const bool each_alone = n.Flag("noop_with_empty_axes") && options.axes.empty();
    return CastIfNeeded(each_alone ? reduce(Unsqueeze(x, -1), {{-1}}) : reduce(x, options),
                        n[0].dtype());
  };
}

OnnxOperator Choosing(Reducer choose) {
  return [=](OnnxCall n) {
    const int64_t axis = n.Axis(0);
    const ReduceOptions options = {{axis}, n.Flag("keepdims", true)};
    if (!n.Flag("select_last_index")) return choose(n[0], options);
    return DimValue(n.builder, n[0].dim(axis) - 1, kInt64) - choose(Reverse(n[0], axis), options);
  };
}

// Before opset 13 these take all the axes from theirs on as one.
OnnxOperator Normalizing(Value (*along)(Operand, int64_t)) {
  return [=](OnnxCall n) {
    if (n.opset >= 13) return along(n[0], n.Axis(-1));
    return ReshapeIfNeeded(along(Flatten(n[0], n.Axis(1)), -1), n[0].shape());
  };
}

Value Hardmax(Operand x, int64_t axis) {
  const Value value = x.value();
  return Cast(ArgMax(value, {{axis}, true}) ==
                  AlongAxis(Iota(*value.builder(), value.dim(axis)), axis, value.rank()),
              value.dtype());
}

OnnxOperator Running(Value (*accumulate)(Operand, const CumulativeOptions&)) {
  return [=](OnnxCall n) {
    return accumulate(n[0], {n.Integer(1), n.Flag("exclusive"), n.Flag("reverse")});
  };
}

}  // namespace

OnnxOperators ReductionOperators() {
  return {{"ReduceSum", Reducing(Sum)},
          {"ReduceProd", Reducing(Prod)},
          {"ReduceMax", Reducing(Max)},
          {"ReduceMin", Reducing(Min)},
          {"ReduceMean", Reducing(Mean, true)},
          {"ReduceL1", Reducing(Norm1)},
          {"ReduceL2", Reducing(Norm2, true)},
          {"ReduceLogSumExp", Reducing(LogSumExp, true)},
          {"ReduceLogSum",
           Reducing([](Operand x, const ReduceOptions& over) { return Log(Sum(x, over)); }, true)},
          {"ReduceSumSquare",
           Reducing([](Operand x, const ReduceOptions& over) { return Sum(Square(x), over); })},
          {"ArgMax", Choosing(ArgMax)},
          {"ArgMin", Choosing(ArgMin)},
          {"Softmax", Normalizing(Softmax)},
          {"LogSoftmax", Normalizing(LogSoftmax)},
          {"Hardmax", Normalizing(Hardmax)},
          {"CumSum", Running(CumSum)},
          {"CumProd", Running(CumProd)}};
}

}  // namespace pullback::internal
