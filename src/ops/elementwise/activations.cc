#include "pullback/ops/activations.h"

#include <cmath>
#include <numbers>

#include "ops/array/reduction.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::Apply;

Value Relu(Operand x) { return Apply("Relu", {x}); }
Value Relu6(Operand x) { return Apply("Relu6", {x}); }
Value LeakyRelu(Operand x, Operand slope) { return Apply("LeakyRelu", {x, slope}); }
Value Elu(Operand x, double alpha) { return Apply("Elu", {x}, {{"alpha", alpha}}); }
Value Celu(Operand x, double alpha) { return Apply("Celu", {x}, {{"alpha", alpha}}); }
Value Selu(Operand x) { return Apply("Selu", {x}); }
Value Gelu(Operand x) { return Apply("Gelu", {x}); }
Value GeluTanh(Operand x) { return Apply("GeluTanh", {x}); }
Value Silu(Operand x) { return Apply("Silu", {x}); }
Value Mish(Operand x) { return Apply("Mish", {x}); }
Value Sigmoid(Operand x) { return Apply("Sigmoid", {x}); }
Value LogSigmoid(Operand x) { return Apply("LogSigmoid", {x}); }
Value Softplus(Operand x) { return Apply("Softplus", {x}); }
Value Softsign(Operand x) { return Apply("Softsign", {x}); }
Value HardTanh(Operand x) { return Apply("HardTanh", {x}); }
Value HardSigmoid(Operand x) { return Apply("HardSigmoid", {x}); }
Value HardSwish(Operand x) { return Apply("HardSwish", {x}); }
Value Softmax(Operand x, int64_t axis) { return Apply("Softmax", {x}, {{"axis", axis}}); }
Value LogSoftmax(Operand x, int64_t axis) { return Apply("LogSoftmax", {x}, {{"axis", axis}}); }

namespace internal {
namespace {

// From Klambauer and others, "Self-normalizing neural networks" (2017).
constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

// scale·x above 0 and floor·(eˣ − 1) below. The slope comes from the result, which spares an exp.
OpDef ExponentialUnit(OpDef op, double scale, const std::function<double(const Call&)>& floor) {
  op.expand = [scale, floor](const Call& c) {
    return Where(c[0] > 0, scale * c[0], floor(c) * Expm1(c[0]));
  };
  op.jvp = FromPartials(
      {[scale, floor](const Call& c) { return Where(c[0] > 0, scale, c.result() + floor(c)); }});
  op.batch = BatchElementwise;
  return op;
}

Value ExpandCelu(const Call& call) {
  const double alpha = call.attributes.Float("alpha");
  Require(alpha != 0, "alpha cannot be 0");
  return Where(call[0] > 0, call[0], alpha * Expm1(call[0] / alpha));
}

// x times a gate that closes toward −∞, where the product must be 0 and not NaN. The gate's slope
// likewise vanishes faster than x grows.
OpDef Gated(std::string name, std::string summary, Value (*gate)(Value),
            Value (*gate_slope)(Value x, Value gate)) {
  return Unary(
      std::move(name), std::move(summary), [gate](Value x) { return MulOrZero(x, gate(x)); },
      FromSlope([gate, gate_slope](Value x, Value) {
        const Value open = gate(x);
        return open + MulOrZero(gate_slope(x, open), x);
      }));
}

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel. 2u is x times a line in x².
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

Value GeluTanhGate(Value x) { return Sigmoid(x * (kGeluLinear + kGeluCubic * Square(x))); }

Value GeluTanhGateSlope(Value x, Value gate) {
  return MulOrZero(gate * (1 - gate), kGeluLinear + 3 * kGeluCubic * Square(x));
}

Value NormalDensity(Value x, Value /*gate*/) {
  return std::numbers::inv_sqrtpi / std::numbers::sqrt2 * Exp(-0.5 * Square(x));
}

// For an op that is x itself between two flat sides.
JvpRule Between(double low, double high) {
  return [low, high](const Call& c, const Values& t) {
    return Hide(t[0], (c.result() != low) & (c.result() != high), Hiding::kFlat);
  };
}

ReduceOptions AlongAxis(const Call& call) { return {{AxisOf(call, call[0])}, true}; }

Value ExpandSoftmax(const Call& call) {
  const Exponentials e = ShiftedExponentials(call[0], AlongAxis(call).axes);
  return e.terms * (1 / e.positive_sum);
}

Value SoftmaxJvp(const Call& call, const Values& tangents) {
  const Value weighted = tangents[0] * call.result();
  return weighted - Sum(weighted, AlongAxis(call)) * call.result();
}

Value ExpandLogSoftmax(const Call& call) {
  const Exponentials e = ShiftedExponentials(call[0], AlongAxis(call).axes);
  return e.shifted - Log(e.positive_sum);
}

Value LogSoftmaxJvp(const Call& call, const Values& tangents) {
  const Value probabilities = Softmax(call[0], call.attributes.Int("axis"));
  return tangents[0] - Sum(tangents[0] * probabilities, AlongAxis(call));
}

}  // namespace

void RegisterActivations(OpRegistry& ops) {
  ops.Add(Unary(
      "Relu", "max(x, 0).", [](Value x) { return Maximum(x, 0); },
      [](const Call& c, const Values& t) { return Hide(t[0], c.result() != 0, Hiding::kFlat); }));
  ops.Add(Unary(
      "Relu6", "x limited to [0, 6].", [](Value x) { return Where(x >= 6, 6, Relu(x)); },
      Between(0, 6)));
  ops.Add(Binary("LeakyRelu", "x above 0, and slope·x below.",
                 [](Value x, Value slope) { return Where(x <= 0, MulOrZero(slope, x), x); }));
  ops.Add(ExponentialUnit({.name = "Elu",
                           .summary = "x above 0, and alpha·(eˣ − 1) below.",
                           .attributes = {{"alpha", 1.0}}},
                          1, [](const Call& c) { return c.attributes.Float("alpha"); }));
  ops.Add(ExponentialUnit({.name = "Selu", .summary = "The self-normalizing scaled Elu."},
                          kSeluScale, [](const Call&) { return kSeluScale * kSeluAlpha; }));
  ops.Add({.name = "Celu",
           .summary = "x above 0, and alpha·(exp(x / alpha) − 1) below.",
           .attributes = {{"alpha", 1.0}},
           .expand = ExpandCelu});

  ops.Add(ElementwisePrimitive("Sigmoid", "1 / (1 + e⁻ˣ).", Primitive::kSigmoid, Domain::kFloats,
                               FromSlope([](Value, Value y) { return y * (1 - y); })));
  // The expansion has a kink in each term at 0, so the derivative is stated.
  ops.Add(Unary(
      "Softplus", "ln(1 + eˣ).", [](Value x) { return Relu(x) + Log1p(Exp(-Abs(x))); },
      FromSlope([](Value x, Value) { return Sigmoid(x); })));
  ops.Add(Unary("LogSigmoid", "ln sigmoid(x).", [](Value x) { return -Softplus(-x); }));
  ops.Add(Unary(
      "Softsign", "x over 1 plus its magnitude.",
      [](Value x) {
        RequireDomain(x, Domain::kFloats);
        return Where(IsInf(x), Sign(x), x / (1 + Abs(x)));
      },
      FromSlope([](Value x, Value) { return Square(1 / (1 + Abs(x))); })));
  ops.Add(Unary(
      "HardTanh", "x limited to ±1.",
      [](Value x) { return Where(x <= -1, -1, Where(x >= 1, 1, x)); }, Between(-1, 1)));
  ops.Add(Unary("HardSigmoid", "x/6 + 1/2, limited to [0, 1].",
                [](Value x) { return Relu6(x + 3) * (1.0 / 6); }));

  ops.Add(Gated(
      "Gelu", "x·Φ(x), for the standard normal distribution function Φ.",
      [](Value x) { return 0.5 * Erfc(x * (-1 / std::numbers::sqrt2)); }, NormalDensity));
  ops.Add(Gated("GeluTanh", "The approximation of Gelu by tanh.", GeluTanhGate, GeluTanhGateSlope));
  ops.Add(Gated(
      "Silu", "x·sigmoid(x).", [](Value x) { return Sigmoid(x); },
      [](Value, Value gate) { return gate * (1 - gate); }));
  ops.Add(Gated(
      "Mish", "x·tanh(softplus(x)).", [](Value x) { return Tanh(Softplus(x)); },
      [](Value x, Value gate) { return (1 - Square(gate)) * Sigmoid(x); }));
  ops.Add(Gated(
      "HardSwish", "x·HardSigmoid(x).", [](Value x) { return HardSigmoid(x); },
      [](Value x, Value) { return Where(Abs(x) < 3, ScalarLike(x, 1.0 / 6), 0); }));

  ops.Add({.name = "Softmax",
           .summary = "eˣ / Σ eˣ along an axis. A row of −∞ gives zeros.",
           .attributes = {{"axis", -1}},
           .expand = ExpandSoftmax,
           .jvp = SoftmaxJvp,
           .batch = BatchAlongAxis});
  ops.Add({.name = "LogSoftmax",
           .summary = "x − ln Σ eˣ along an axis.",
           .attributes = {{"axis", -1}},
           .expand = ExpandLogSoftmax,
           .jvp = LogSoftmaxJvp,
           .batch = BatchAlongAxis});
}

}  // namespace internal
}  // namespace pullback
