#include "pullback/ops/random.h"

#include <numbers>

#include "base/philox.h"
#include "ops/array/draws.h"
#include "ops/families.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::AddDraws;

Value RandomUniform(Graph& graph, const Shape& shape, const RandomOptions& options,
                    std::source_location where) {
  return AddDraws(graph, {"RandomUniform", where}, shape, options);
}
Value RandomNormal(Graph& graph, const Shape& shape, const RandomOptions& options,
                   std::source_location where) {
  return AddDraws(graph, {"RandomNormal", where}, shape, options);
}
Value RandomBernoulli(Graph& graph, const Shape& shape, Operand probability,
                      const RandomOptions& options) {
  return AddDraws(graph, {"RandomBernoulli", probability.where()}, shape, options, {probability});
}

namespace internal {
namespace {

Value ExpandBernoulli(const Call& call) {
  const auto& shape = call.attributes.Get<Shape>("shape");
  RequireDomain(call[0], Domain::kFloats);
  const Value chance =
      Check(call[0], (call[0] >= 0) & (call[0] <= 1), "a probability is outside [0, 1]");
  const Value hit = UnitInterval(call, shape, chance.dtype(), 0) < Broadcast(chance, shape);
  return Cast(hit, call.attributes.Get<DType>("dtype"));
}

Type KeyType(const Call& call) {
  for (const Value operand : call.operands) {
    Require(operand.dtype() == kInt64, "needs int64, not ", operand.dtype());
  }
  return {kInt64, BroadcastOperandShapes(call)};
}

Value ExpandStreamKey(const Call& call) {
  const Value key = call.size() == 1 ? call[0] : call.builder.Add("RandomKey", {});
  return Apply("FoldKey", {key, call.attributes.Int("stream")});
}

}  // namespace

Value UniformDraws(const Call& call, const Shape& shape, int64_t part) {
  Value key = call.builder.Add("StreamKey", {}, {{"stream", call.attributes.Int("stream")}});
  if (part != 0) key = Apply("FoldKey", {key, part});
  return Apply("UniformDraws", {key}, {{"shape", shape}});
}

// A float64 takes its lower bits from a second draw.
Value UnitInterval(const Call& call, const Shape& shape, DType dtype, int64_t part) {
  Require(dtype == kFloat32 || dtype == kFloat64, "draws float32 or float64, not ", dtype);
  const Value coarse = UniformDraws(call, shape, 2 * part);
  if (dtype == kFloat32) return coarse;
  return Cast(coarse, dtype) +
         Cast(UniformDraws(call, shape, 2 * part + 1), dtype) * (1.0 / (1 << kUniformBits));
}

// Box-Muller.
Value NormalDraws(const Call& call, const Shape& shape, DType dtype) {
  const Value radius = Sqrt(-2 * Log(1 - UnitInterval(call, shape, dtype, 0)));
  return radius * Cos(2 * std::numbers::pi * UnitInterval(call, shape, dtype, 1));
}

Value AddDraws(Graph& graph, const Site& site, const Shape& shape, const RandomOptions& options,
               const Operands& operands, DType of_literals) {
  return Build(&graph.builder(), site, 1, [&](Builder& builder) {
    Values values;
    for (const Operand& operand : operands) {
      values.push_back(Resolve(builder, operand, of_literals));
    }
    return builder.Add(site.op, values,
                       WithSeed({{"shape", shape}, {"dtype", options.dtype}}, options.seed));
  })[0];
}

OpDef DrawsOp(std::string name, std::string summary, int arity, Value (*expand)(const Call&)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = arity,
          .attributes = {{"shape", AttributeKind::kShape}, {"dtype", kFloat32}, StreamSpec()},
          .expand = expand};
}

void RegisterRandom(OpRegistry& ops) {
  ops.Add({.name = "RandomKey",
           .summary = "A key made of the seed, the step and the positions of the enclosing loops.",
           .arity = 0,
           .primitive = Primitive::kRandomKey,
           .infer = [](const Call&) { return Type{kInt64}; }});
  ops.Add({.name = "StreamKey",
           .summary = "The key of one stream of draws. An input takes the place of RandomKey.",
           .arity = {0, 1},
           .attributes = {StreamSpec()},
           .traits = {Trait::kKeyOfStream},
           .expand = ExpandStreamKey});
  ops.Add({.name = "FoldKey",
           .summary = "A new key from a key and a number.",
           .arity = 2,
           .primitive = Primitive::kFoldKey,
           .infer = KeyType,
           .batch = BatchElementwise});
  ops.Add(
      {.name = "UniformDraws",
       .summary = "The float32 draws in [0, 1) that Philox gives for each key, along further axes.",
       .attributes = {{"shape", AttributeKind::kShape}},
       .primitive = Primitive::kUniformDraws,
       .infer =
           [](const Call& call) {
             return Type{kFloat32,
                         Joined(KeyType(call).shape, call.attributes.Get<Shape>("shape"))};
           },
       .batch = [](const Call& call, const Batch&) { return call.Reapply({call[0]}); }});
  ops.Add(DrawsOp("RandomUniform", "Uniform draws in [0, 1).", 0, [](const Call& c) {
    return UnitInterval(c, c.attributes.Get<Shape>("shape"), c.attributes.Get<DType>("dtype"), 0);
  }));
  ops.Add(DrawsOp("RandomNormal", "Standard normal draws.", 0, [](const Call& c) {
    return NormalDraws(c, c.attributes.Get<Shape>("shape"), c.attributes.Get<DType>("dtype"));
  }));
  ops.Add(DrawsOp("RandomBernoulli", "1 with a given probability, else 0.", 1, ExpandBernoulli));
}

}  // namespace internal
}  // namespace pullback
