// Operators that make arrays from attributes, shapes or random draws.
#include <cmath>
#include <numbers>

#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

Value ImportConstant(OnnxCall n) {
  if (const auto* tensor = n.Find("value")) {
    return n.builder.AddConstant(n.context.Read(tensor->t()));
  }
  if (const auto* real = n.Find("value_float")) return Resolve(n.builder, real->f(), kFloat32);
  if (const auto* integer = n.Find("value_int")) return Resolve(n.builder, integer->i(), kInt64);
  if (const auto* reals = n.Find("value_floats")) {
    return n.builder.AddConstant(
        Tensor(TensorView(std::span(reals->floats().data(), reals->floats_size()))));
  }
  Require(n.Find("value_ints") != nullptr, "string and sparse constants are not supported");
  return n.builder.AddConstant(Tensor(TensorView(n.List("value_ints"))));
}

Value ImportConstantOfShape(OnnxCall n) {
  const Value fill =
      n.Find("value") == nullptr ? Resolve(n.builder, 0, kFloat32) : ImportConstant(n);
  return Broadcast(Reshape(fill, {}), n.Dims(0));
}

Value ImportShape(OnnxCall n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t given = n.Int(name, fallback);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  Values sizes;
  for (const int64_t axis : AxesFrom(bound("start", 0), bound("end", rank))) {
    sizes.push_back(DimValue(n.builder, n[0].dim(axis), kInt64));
  }
  return sizes.empty() ? Iota(n.builder, 0) : Stack(sizes);
}

Value ImportRange(OnnxCall n) {
  for (const Value scalar : {n[0], n[1], n[2]}) {
    Require(ElementCount(scalar.shape()) == 1, "needs scalars, not ", scalar.shape());
  }
  const double step = n.Numbers(2)[0];
  Require(step != 0, "the step cannot be 0");
  Dim count;
  if (IsFloat(n[0].dtype()) && n.context.Known(n[0]).numbers && n.context.Known(n[1]).numbers) {
    count = Tensor::Scalar(std::ceil((n.Numbers(1)[0] - n.Numbers(0)[0]) / step))
                .Cast(kInt64)
                .values<int64_t>()[0];
  } else {
    const Dim stride = n.Integer(2) * Dim(step > 0 ? 1 : -1);
    count = ((n.Dims(1)[0] - n.Dims(0)[0]) * (step > 0 ? 1 : -1) + stride - 1) / stride;
  }
  return n[0] + Iota(n.builder, MaxDim(count, 0), n[0].dtype()) * n[2];
}

DType DTypeOr(OnnxCall n, DType fallback) { return FromOnnx(n.Int("dtype", ToOnnx(fallback))); }

Value ImportEyeLike(OnnxCall n) {
  const Value diagonals =
      Unsqueeze(Iota(n.builder, n[0].dim(1)), 0) - Unsqueeze(Iota(n.builder, n[0].dim(0)), 1);
  return Cast(diagonals == n.Int("k", 0), DTypeOr(n, n.declared[0]));
}

// A sum of cosines with these coefficients.
OnnxOperator Window(double constant, double first, double second) {
  return {[=](OnnxCall n) {
            const Dim size = n.Size(0);
            const Dim period = n.Flag("periodic", true) ? size : size - 1;
            const Value angle = Iota(n.builder, size, kFloat64) *
                                (2 * std::numbers::pi / DimValue(n.builder, period, kFloat64));
            return Cast(constant - first * Cos(angle) + second * Cos(2 * angle),
                        FromOnnx(n.Int("output_datatype", onnx::TensorProto::FLOAT)));
          },
          OnnxOperator::kOwnDType};
}

// It has a shape attribute, or else the shape and dtype of its input.
Value Random(OnnxCall n, bool normal) {
  const Ints sizes = n.List("shape");
  const DType dtype = DTypeOr(n, n.Has(0) ? n.declared[0] : kFloat32);
  const Value draws =
      n.builder.Add(normal ? "RandomNormal" : "RandomUniform", {},
                    {{"shape", n.Has(0) ? n[0].shape() : Shape(sizes.begin(), sizes.end())},
                     {"dtype", Computed(dtype)}});
  if (normal) return CastIfNeeded(n.Float("mean", 0) + n.Float("scale", 1) * draws, dtype);
  return CastIfNeeded(n.Float("low", 0) + (n.Float("high", 1) - n.Float("low", 0)) * draws, dtype);
}

Value ImportBernoulli(OnnxCall n) {
  return n.builder.Add("RandomBernoulli", {n[0]},
                       {{"shape", n[0].shape()}, {"dtype", DTypeOr(n, n.declared[0])}});
}

// Each run says whether it drops, by a value that the model computes or takes as an input.
Values DropoutOnRequest(OnnxCall n, const Operand& ratio) {
  const Value x = n[0];
  const Value rate = Where(n[2], CastIfNeeded(Resolve(n.builder, ratio, x.dtype()), x.dtype()), 0);
  const Value kept = (!n[2]) | (n.builder.Add("RandomUniform", {}, {{"shape", x.shape()}}) >=
                                Cast(rate, kFloat32));
  return {Where(kept, x * (1 / (1 - rate)), 0), kept};
}

Values ImportDropout(OnnxCall n) {
  const Value x = n[0];
  const double stated_ratio = n.Float("ratio", 0.5);
  const Operand ratio = n.Has(1) ? Operand(StopGradient(Reshape(n[1], {}))) : Operand(stated_ratio);
  bool follows = !n.Flag("is_test") || n.context.FollowsTheMode(false);
  if (n.Has(2)) {
    const StaticValue* in_training = n.context.IfKnown(n[2]);
    if (in_training == nullptr || !in_training->numbers) return DropoutOnRequest(n, ratio);
    follows = n.context.FollowsTheMode(in_training->numbers->item() != 0);
  }
  const Value y = follows ? Dropout(x, {ratio}) : x;
  if (n.output_count < 2) return {y};
  const Value mask = follows ? DropoutMask(y) : OnesLike(x);
  return {y, n.opset < 10 ? mask : mask != 0};
}

}  // namespace

OnnxOperators GeneratorOperators() {
  constexpr int kOwnDType = OnnxOperator::kOwnDType;
  const OnnxOperator uniform = {[](OnnxCall n) { return Random(n, false); }, kOwnDType};
  const OnnxOperator normal = {[](OnnxCall n) { return Random(n, true); }, kOwnDType};
  return {
      {"Constant", {ImportConstant, kOwnDType}},
      {"ConstantOfShape", {ImportConstantOfShape, kOwnDType}},
      {"Shape", ImportShape},
      {"Size", [](OnnxCall n) { return DimValue(n.builder, ElementCount(n[0].shape()), kInt64); }},
      {"Range", ImportRange},
      {"EyeLike", {ImportEyeLike, kOwnDType}},
      {"HannWindow", Window(0.5, 0.5, 0)},
      {"HammingWindow", Window(25.0 / 46, 21.0 / 46, 0)},
      {"BlackmanWindow", Window(0.42, 0.5, 0.08)},
      {"RandomUniform", uniform},
      {"RandomUniformLike", uniform},
      {"RandomNormal", normal},
      {"RandomNormalLike", normal},
      {"Bernoulli", {ImportBernoulli, kOwnDType}},
      {"Dropout", ImportDropout}};
}

}  // namespace pullback::internal
