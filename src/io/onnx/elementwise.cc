// Elementwise operators, casts and matrix products.
#include "io/onnx/broadcasting.h"
#include "io/onnx/find_attention.h"

namespace pullback::internal {
namespace {

// Before opset 7 the second operand could be lined up with the first at any axis.
Value Combine(OnnxCall n, Value (*op)(Operand, Operand)) {
  Value y = n[1];
  n.Find("broadcast");
  if (n.Find("axis") != nullptr) {
    y = Reshape(
        y, Joined(y.shape(), Shape(std::max<int64_t>(n[0].rank() - n.Axis(0) - y.rank(), 0), 1)));
  }
  const Values both = Broadcastable(n, {n[0], y});
  return op(both[0], both[1]);
}

Value Fold(OnnxCall n, Value (*op)(Operand, Operand)) {
  Value total = n[0];
  for (size_t i = 1; i < n.inputs.size(); ++i) {
    const Values both = Broadcastable(n, {total, n[i]});
    total = op(both[0], both[1]);
  }
  return total;
}

Value Power(Operand x, Operand y) {
  const DType dtype = x.value().dtype();
  const DType common = IsFloat(dtype) || !IsFloat(y.value().dtype()) ? dtype : kFloat64;
  return CastIfNeeded(Pow(CastIfNeeded(x.value(), common), CastIfNeeded(y.value(), common)), dtype);
}

// For an operand that may not change the other's shape.
Value BroadcastableTo(Value x, Value other) {
  if (IsKnown(x.shape()) || x.rank() > other.rank()) return x;
  return Stretched(InRank(x, other.rank()), other.shape());
}

Value Converted(OnnxCall n, DType dtype) {
  if (IsFloat(dtype) && n.Has(0) && n.levels[0].ok()) return CastIfNeeded(n.levels[0], dtype);
  const bool narrows =
      IsInteger(n[0].dtype()) && IsInteger(dtype) && dtype != kInt64 && dtype != n.declared[0];
  const StaticValue* known = narrows ? n.context.IfKnown(n[0]) : nullptr;
  const bool holds_sizes = known != nullptr && !known->numbers;
  return CastIfNeeded(narrows && !holds_sizes ? Wrapped(Cast(n[0], kInt64), dtype) : n[0], dtype);
}

Value ImportClip(OnnxCall n) {
  Value x = n[0];
  const auto bound = [&](size_t input, const char* name) {
    if (n.Find(name) != nullptr) return ScalarLike(x, n.Float(name, 0));
    return n.Has(input) ? n[input] : Value();
  };
  const Value low = bound(1, "min");
  const Value high = bound(2, "max");
  if (low.ok()) x = Where(x < low, low, x);
  return high.ok() ? Where(x > high, high, x) : x;
}

Value ImportGelu(OnnxCall n) {
  const std::string form = n.String("approximate", "none");
  Require(form == "none" || form == "tanh", "the approximation \"", form, "\" is unknown");
  return form == "tanh" ? GeluTanh(n[0]) : Gelu(n[0]);
}

Value ImportIsInf(OnnxCall n) {
  const Value positive = (n[0] > 0) & n.Flag("detect_positive", true);
  return IsInf(n[0]) & (positive | ((n[0] < 0) & n.Flag("detect_negative", true)));
}

Value ImportPRelu(OnnxCall n) {
  const bool per_channel = n.opset < 7 && n[1].rank() == 1 && n[0].rank() > 1;
  return LeakyRelu(n[0],
                   per_channel ? AlongAxis(n[1], 1, n[0].rank()) : BroadcastableTo(n[1], n[0]));
}

Value ImportShrink(OnnxCall n) {
  const double limit = n.Float("lambd", 0.5);
  const double bias = n.Float("bias", 0);
  return Where(n[0] < -limit, n[0] + bias, Where(n[0] > limit, n[0] - bias, 0));
}

Value ImportWhere(OnnxCall n) {
  const Values all = Broadcastable(n, {n[0], n[1], n[2]});
  return Where(all[0], all[1], all[2]);
}

Value Scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value ImportMatMul(OnnxCall n) {
  if (n[0].rank() <= 2 || n[1].rank() <= 2) return MatMulOrAttention(n[0], n[1]);
  const Values both = Broadcastable(n, {n[0], n[1]}, 2);
  return MatMulOrAttention(both[0], both[1]);
}

Value ImportGemm(OnnxCall n) {
  n.Find("broadcast");
  Require(n[0].rank() <= 2 && n[1].rank() == 2, "needs matrices, not ", n[0].shape(), " and ",
          n[1].shape());
  const Value product = Scaled(MatMul(InRank(n[0], 2), n[1], {n.Flag("transA"), n.Flag("transB")}),
                               n.Float("alpha", 1));
  const double beta = n.Float("beta", 1);
  if (!n.Has(2) || beta == 0) return product;
  return product + Scaled(BroadcastableTo(n[2], product), beta);
}

}  // namespace

OnnxOperators ElementwiseOperators() {
  OnnxOperators operators = {
      {"Identity", [](OnnxCall n) { return n[0]; }},
      {"Cast",
       {[](OnnxCall n) { return Converted(n, FromOnnx(n.Attribute("to").i())); },
        OnnxOperator::kOwnDType}},
      {"CastLike",
       {[](OnnxCall n) { return Converted(n, n.Has(1) ? n.declared[1] : n[1].dtype()); },
        OnnxOperator::kOwnDType}},
      {"Where", {ImportWhere, 1}},
      {"Clip", ImportClip},
      {"IsInf", ImportIsInf},
      {"Mod", [](OnnxCall n) { return Combine(n, n.Flag("fmod") ? Rem : Mod); }},
      {"Sum", [](OnnxCall n) { return Fold(n, Add); }},
      {"Mean", [](OnnxCall n) { return Fold(n, Add) / n.inputs.size(); }},
      {"Max", [](OnnxCall n) { return Fold(n, Maximum); }},
      {"Min", [](OnnxCall n) { return Fold(n, Minimum); }},
      {"Gelu", ImportGelu},
      {"PRelu", ImportPRelu},
      {"Shrink", ImportShrink},
      {"Elu", [](OnnxCall n) { return Elu(n[0], n.Float("alpha", 1)); }},
      {"Celu", [](OnnxCall n) { return Celu(n[0], n.Float("alpha", 1)); }},
      {"Selu",
       [](OnnxCall n) {
         return Elu(n[0], n.Float("alpha", 1.67326319)) * n.Float("gamma", 1.05070102);
       }},
      {"LeakyRelu", [](OnnxCall n) { return LeakyRelu(n[0], n.Float("alpha", 0.01)); }},
      {"ThresholdedRelu", [](OnnxCall n) { return Where(n[0] > n.Float("alpha", 1), n[0], 0); }},
      {"HardSigmoid",
       [](OnnxCall n) { return Clip(n.Float("alpha", 0.2) * n[0] + n.Float("beta", 0.5), 0, 1); }},
      {"Swish", [](OnnxCall n) { return n[0] * Sigmoid(n.Float("alpha", 1) * n[0]); }},
      {"MatMul", ImportMatMul},
      {"Gemm", ImportGemm},
      {"Einsum", [](OnnxCall n) { return Einsum(n.Attribute("equation").s(), n.inputs); }},
      {"Det", [](OnnxCall n) { return Determinant(n[0]); }}};
  for (const char* same :
       {"Abs",      "Acos",     "Acosh",      "Asin", "Asinh",   "Atan",      "Atanh", "Ceil",
        "Cos",      "Cosh",     "Erf",        "Exp",  "Floor",   "HardSwish", "Log",   "Mish",
        "Neg",      "Not",      "Reciprocal", "Relu", "Sigmoid", "Sign",      "Sin",   "Sinh",
        "Softplus", "Softsign", "Sqrt",       "Tan",  "Tanh"}) {
    operators.emplace(same, [same](OnnxCall n) { return Apply(same, {n[0]}); });
  }
  operators.emplace("IsNaN", [](OnnxCall n) { return IsNan(n[0]); });
  operators.emplace("Round", [](OnnxCall n) { return RoundEven(n[0]); });
  for (const auto& [name, op] :
       std::map<std::string, Value (*)(Operand, Operand)>{{"Add", Add},
                                                          {"Sub", Sub},
                                                          {"Mul", Mul},
                                                          {"Div", Div},
                                                          {"Pow", Power},
                                                          {"And", And},
                                                          {"Or", Or},
                                                          {"Xor", Xor},
                                                          {"Equal", Equal},
                                                          {"Less", Less},
                                                          {"LessOrEqual", LessEqual},
                                                          {"Greater", Greater},
                                                          {"GreaterOrEqual", GreaterEqual}}) {
    operators.emplace(name, [binary = op](OnnxCall n) { return Combine(n, binary); });
  }
  return operators;
}

}  // namespace pullback::internal
