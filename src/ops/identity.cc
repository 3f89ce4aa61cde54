#include "ops/families.h"
#include "ops/rules.h"

namespace pullback {

using internal::Apply;

Value Copy(Operand x) { return Apply("Copy", {x}); }
Value StopGradient(Operand x) { return Apply("StopGradient", {x}); }
Value ZerosLike(Operand x) { return Apply("ZerosLike", {x}); }
Value OnesLike(Operand x) { return Apply("OnesLike", {x}); }

Value Check(Operand x, Operand condition, std::string message) {
  return Apply("Check", {x, condition}, {{"message", std::move(message)}});
}

Value WithUpdates(Operand x, const std::vector<Update>& updates) {
  internal::Operands operands = {x};
  for (const auto& [target, value] : updates) operands.insert(operands.end(), {target, value});
  return Apply("WithUpdates", operands);
}

Value Graph::Name(std::string_view name, Value value, Where where) {
  return internal::Build(builder_.get(), {"Name", where, name}, 1, [&](internal::Builder& builder) {
    builder.RequireOwn(value);
    internal::Require(!name.empty(), "a name cannot be empty");
    // A node of its own, so that a value has at most one name and a file can store it.
    const Value named = builder.Add("Copy", {value});
    builder.Name(builder.Scoped(name), named);
    return named;
  })[0];
}

namespace internal {
namespace {

Type CheckedType(const Call& call) {
  RequireDomain(call[0], Domain::kArithmetic);
  RequireDomain(call[1], Domain::kBools);
  Require(!call.attributes.Get<std::string>("message").empty(), "the message cannot be empty");
  Require(BroadcastsTo(call, call[1].shape(), call[0].shape()), "the condition ", call[1].shape(),
          " does not broadcast to ", call[0].shape());
  return TypeOf(call[0]);
}

Value BatchCheck(const Call& call, Batch batch) {
  const Values operands = {AsMapped(call[0], batch.mapped[0], batch.size), call[1]};
  batch.mapped[0] = true;
  return BatchElementwise({call.builder, call.op, operands, call.attributes}, batch);
}

// The compiler collects the updates before it expands this op away.
Value PassOverUpdates(const Call& call) {
  Require(call.size() % 2 == 1, "takes a value and then pairs of a target and its new value");
  for (size_t i = 1; i < call.size(); i += 2) {
    const Value target = call[i];
    const Value value = call[i + 1];
    Require(IsStateful(NodeOf(target).op->primitive),
            "only a parameter or a variable can be updated");
    Require(target.dtype() == value.dtype() && call.Equal(target.shape(), value.shape()),
            "cannot store ", TypeOf(value), " in ", TypeOf(target));
  }
  return call[0];
}

Value FirstTangent(const Call& /*call*/, const Values& tangents) { return tangents[0]; }

}  // namespace

void RegisterIdentity(OpRegistry& ops) {
  ops.Add(Unary("Copy", "x.", [](Value x) { return x; }), {Trait::kCopies, Trait::kRearranges});
  ops.Add(Unary(
              "StopGradient", "x, with a derivative of zero.", [](Value x) { return x; },
              [](const Call&, const Values&) { return Value(); }),
          {Trait::kHoldsFixed});
  ops.Add({.name = "PreventGradient",
           .summary = "x. Differentiating it is an error, with the message.",
           .attributes = {{"message", AttributeKind::kString}},
           .expand = [](const Call& call) { return call[0]; },
           .jvp = [](const Call& call, const Values&) -> Value {
             Fail(call.attributes.Get<std::string>("message"));
           },
           .batch = BatchElementwise});
  ops.Add(Unary("ZerosLike", "Zeros of the type of x.",
                [](Value x) { return Full(*x.builder(), TypeOf(x), 0); }),
          {Trait::kAllZeros});
  ops.Add(Unary("OnesLike", "Ones of the type of x.",
                [](Value x) { return Full(*x.builder(), TypeOf(x), 1); }),
          {Trait::kAllOnes});
  ops.Add({.name = "Check",
           .summary = "x, unless the condition is false somewhere: then the run fails.",
           .arity = 2,
           .attributes = {{"message", AttributeKind::kString}},
           .primitive = Primitive::kCheck,
           .infer = CheckedType,
           .jvp = FirstTangent,
           .batch = BatchCheck});
  ops.Add({.name = "WithUpdates",
           .summary = "x. After the run, each following pair of target and value is stored.",
           .arity = {1, Arity::kAny},
           .traits = {Trait::kStoresUpdates},
           .expand = PassOverUpdates,
           .jvp = FirstTangent});
}

}  // namespace internal
}  // namespace pullback
