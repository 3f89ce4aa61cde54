// A dropout node and its backprop node share a stream, so each makes the same draws by itself.
#include "pullback/ops/dropout.h"

#include "ops/array/draws.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "pullback/ops/math.h"

namespace pullback {
namespace internal {
namespace {

// A literal amount is stored as the attribute `amount_name`, and a value as a second operand.
Value ApplyNoise(std::string_view op, const Operand& x, const char* amount_name,
                 const Operand& amount, Attributes attributes) {
  if (!amount.is_literal()) return Apply(op, {x, amount}, attributes);
  attributes.Set(amount_name, LiteralTensor(amount).item());
  return Apply(op, {x}, attributes);
}

Value ApplyDropout(std::string_view op, const Operand& x, const DropoutOptions& options,
                   const Attributes& more = {}) {
  return ApplyNoise(op, x, "rate", options.rate,
                    WithSeed(more.With("noise_shape", options.noise_shape), options.seed));
}

// Applies `op` to `x` with the stream and the other settings of the node `like`.
Value ApplyWithDrawsOf(const Node& like, const std::string& op, Value x) {
  Builder& builder = *x.builder();
  Values operands = builder.ValuesOf(like.operands);
  operands[0] = x;
  const OpDef& def = builder.ops()->At(op);
  Attributes attributes;
  for (const auto& [name, value] : like.attributes) {
    if (def.HasAttribute(name)) attributes.Set(name, value);
  }
  const Override as_the_original(builder.context.inference, false);
  return builder.Add(def, operands, attributes)[0];
}

const Node& DropoutNode(Value dropped, Trait needed) {
  const Node* node = &NodeOf(dropped);
  while (node->op->Has(Trait::kCopies)) node = &dropped.builder()->nodes()[node->operands[0].node];
  Require(node->op->Has(needed), "needs the result of a dropout op, not of ", node->op->name);
  return *node;
}

}  // namespace
}  // namespace internal

using internal::ApplyDropout;
using internal::ApplyNoise;
using internal::ApplyWithDrawsOf;

Value Dropout(Operand x, const DropoutOptions& options) {
  return ApplyDropout("Dropout", x, options);
}

Value AlphaDropout(Operand x, const DropoutOptions& options,
                   const AlphaDropoutConstants& constants) {
  internal::Attributes attributes;
  if (constants.alpha) attributes.Set("alpha", *constants.alpha);
  if (constants.alpha1) attributes.Set("alpha1", *constants.alpha1);
  if (constants.beta) attributes.Set("beta", *constants.beta);
  return ApplyDropout("AlphaDropout", x, options, attributes);
}

Value SpatialDropout(Operand x, const DropoutOptions& options) {
  return internal::Build("SpatialDropout", {x}, [&](internal::Builder&) {
    Shape noise = x.value().shape();
    internal::Require(noise.size() >= 3, "needs [batch, ..., channels], not ", noise);
    std::fill(noise.begin() + 1, noise.end() - 1, 1);
    return Dropout(x, {options.rate, noise, options.seed});
  });
}

Value GaussianDropout(Operand x, const DropoutOptions& options) {
  return ApplyDropout("GaussianDropout", x, options);
}

Value GaussianNoise(Operand x, const GaussianNoiseOptions& options) {
  return ApplyNoise("GaussianNoise", x, "stddev", options.stddev,
                    internal::WithSeed({{"noise_shape", options.noise_shape}}, options.seed));
}

Value DropoutMask(Operand dropped) {
  return internal::Build("DropoutMask", {dropped}, [&](internal::Builder&) {
    const internal::Node& node =
        internal::DropoutNode(dropped.value(), internal::Trait::kDropsElements);
    return ApplyWithDrawsOf(node, "DropoutMask", dropped.value());
  });
}

Value DropoutGrad(Operand upstream, Operand dropped) {
  return internal::Build("DropoutGrad", {upstream, dropped}, [&](internal::Builder& builder) {
    builder.RequireOwn(dropped.value());
    const Value like = dropped.value();
    const internal::Node& node = internal::DropoutNode(like, internal::Trait::kHasBackprop);
    const Value gradient =
        internal::BroadcastIfNeeded(Resolve(builder, upstream, like.dtype()), like.shape());
    return ApplyWithDrawsOf(node, node.op->name + "Grad", gradient);
  });
}

namespace internal {
namespace {

// What SELU tends to for very negative inputs.
constexpr double kSeluSaturation = -1.7580993408473766;

Shape NoiseShape(const Call& call) {
  const auto& shape = call.attributes.Get<Shape>("noise_shape");
  if (shape.empty()) return call[0].shape();
  Require(BroadcastsTo(call, shape, call[0].shape()), "the noise shape ", shape,
          " does not broadcast to ", call[0].shape());
  return Joined(Shape(call[0].rank() - shape.size(), 1), shape);
}

// The rate or deviation as a float64 scalar, which must lie in [0, most].
Value Amount(const Call& call, const char* name, double most) {
  RequireDomain(call[0], Domain::kFloats);
  const std::string problem = Text(" is outside [0, ", most, "]");
  if (call.size() == 1) {
    const double amount = call.attributes.Float(name);
    Require(amount >= 0 && amount <= most, "the ", name, " ", amount, problem);
    return Resolve(call.builder, amount, kFloat64);
  }
  Require(call[1].rank() == 0, "the ", name, " must be a scalar, not ", call[1].shape());
  const Value amount = CastIfNeeded(StopGradient(call[1]), kFloat64);
  return Check(amount, (amount >= 0) & (amount <= most), Text("the ", name, problem));
}

Value Rate(const Call& call) { return Amount(call, "rate", 1); }

Value Kept(const Call& call) {
  return UniformDraws(call, NoiseShape(call)) >= Cast(Rate(call), kFloat32);
}

// A float64 coefficient in the input's dtype. At rate 1, where it would be infinite, it is 0.
Value Coefficient(const Call& call, Value exact) {
  return Cast(Where(Rate(call) == 1, 0, exact), call[0].dtype());
}

Value InTraining(const Call& call, Value noisy, Value plain) {
  if (call.attributes.Bool("inference")) return plain;
  return Where(call.builder.Add("IsTraining", {}), noisy, plain);
}

Value Drop(const Call& call) {
  return InTraining(call, Where(Kept(call), call[0] * Coefficient(call, 1 / (1 - Rate(call))), 0),
                    call[0]);
}

Value Mask(const Call& call) {
  const Value mask = Broadcast(Cast(Kept(call), call[0].dtype()), call[0].shape());
  return InTraining(call, mask, OnesLike(call[0]));
}

struct AlphaConstants {
  explicit AlphaConstants(const Call& call) {
    const auto given_or = [&](const char* name, Value fallback) {
      return call.attributes.Has(name) ? ScalarLike(fallback, call.attributes.Float(name))
                                       : fallback;
    };
    const Value rate = Rate(call);
    beta = ScalarLike(rate, call.attributes.Float("beta"));
    alpha = given_or("alpha", Rsqrt((1 - rate) * (1 + beta * beta * rate)));
    alpha1 = given_or("alpha1", -alpha * beta * rate);
  }

  Value alpha;
  Value alpha1;
  Value beta;
};

Value AlphaDrop(const Call& call) {
  const AlphaConstants k(call);
  const Value kept = call[0] * Coefficient(call, k.alpha) + Coefficient(call, k.alpha1);
  return InTraining(call, Where(Kept(call), kept, Coefficient(call, k.alpha * k.beta + k.alpha1)),
                    call[0]);
}

Value AlphaDropGrad(const Call& call) {
  const Value kept = call[0] * Coefficient(call, AlphaConstants(call).alpha);
  return InTraining(call, Where(Kept(call), kept, 0), call[0]);
}

Value StandardNoise(const Call& call) {
  return CastIfNeeded(NormalDraws(call, NoiseShape(call), kFloat32), call[0].dtype());
}

Value GaussianDrop(const Call& call) {
  const Value rate = Rate(call);
  const Value factor = Coefficient(call, ScalarLike(rate, 1)) +
                       Coefficient(call, Sqrt(rate / (1 - rate))) * StandardNoise(call);
  return InTraining(call, MulOrZero(call[0], factor), call[0]);
}

Value AddNoise(const Call& call) {
  const Value stddev = Amount(call, "stddev", std::numeric_limits<double>::infinity());
  return InTraining(call, call[0] + Cast(stddev, call[0].dtype()) * StandardNoise(call), call[0]);
}

OpDef Noise(std::string name, std::string summary, std::vector<AttributeSpec> attributes,
            Value (*expand)(const Call&)) {
  attributes.insert(attributes.end(),
                    {{"noise_shape", Shape()}, StreamSpec(), {"inference", false}});
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = {1, 2},
          .attributes = std::move(attributes),
          .expand = expand};
}

// The backprop op scales each element, so it is its own derivative and its own transpose.
void AddWithBackprop(OpRegistry& ops, OpDef forward, Value (*backprop)(const Call&)) {
  const std::string name = forward.name + "Grad";
  const bool drops = backprop != GaussianDrop;
  forward.transpose = [name, drops](const Call& call, Value g, int operand) {
    if (operand != 0) return Value();
    const Node& node = NodeOf(call.result());
    const Value scaled = ApplyWithDrawsOf(node, name, g);
    if (!drops) return scaled;
    return ZeroElse(scaled, ApplyWithDrawsOf(node, "DropoutMask", call[0]) != 0, Hiding::kFlat);
  };
  forward.jvp = [scale = forward.transpose](const Call& call, const Values& tangents) {
    return tangents[0].ok() ? scale(call, tangents[0], 0) : Value();
  };
  forward.batch = BatchExpansion;
  OpDef backward = forward;
  backward.name = name;
  backward.summary = Text("Backprop through the ", forward.name, " of the same stream.");
  backward.expand = backprop;
  if (drops) forward.traits.push_back(Trait::kDropsElements);
  ops.Add(std::move(forward), {Trait::kHasBackprop});
  ops.Add(std::move(backward), {Trait::kScalesEach});
}

}  // namespace

void RegisterDropout(OpRegistry& ops) {
  const AttributeSpec rate = {"rate", 0.5};
  AddWithBackprop(
      ops,
      Noise("Dropout", "x / (1 − rate) where kept, else 0. A second input replaces the rate.",
            {rate}, Drop),
      Drop);
  AddWithBackprop(ops,
                  Noise("AlphaDropout", "alpha·x + alpha1 where kept, else alpha·beta + alpha1.",
                        {rate,
                         {"alpha", AttributeKind::kFloat, kOptional},
                         {"alpha1", AttributeKind::kFloat, kOptional},
                         {"beta", kSeluSaturation}},
                        AlphaDrop),
                  AlphaDropGrad);
  AddWithBackprop(
      ops,
      Noise("GaussianDropout", "x times a normal draw of mean 1 and variance rate / (1 − rate).",
            {rate}, GaussianDrop),
      GaussianDrop);
  ops.Add(
      Noise("DropoutMask", "1 where the dropout of the same stream keeps, else 0.", {rate}, Mask));
  ops.Add(Noise("GaussianNoise", "x plus a normal draw.", {{"stddev", 1.0}}, AddNoise));
}

}  // namespace internal
}  // namespace pullback
