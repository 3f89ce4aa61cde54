#include "ops/control/cond.h"

#include "base/visit_dtype.h"
#include "ops/control/lockstep.h"
#include "ops/control/motion.h"
#include "ops/control/subgraphs.h"
#include "ops/families.h"
#include "pullback/ops/control_flow.h"

namespace pullback {

Values Cond(Operand predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false) {
  if (predicate.is_literal()) {
    return internal::LiteralTensor(predicate).item() != 0 ? if_true() : if_false();
  }
  internal::Builder* builder = predicate.value().builder();
  const internal::Body second =
      internal::AsCalledFromHere(builder, [&](const Values&) { return if_false(); });
  return BuildAround(
      builder, {"Cond", predicate.where()}, 0, [&](const Values&) { return if_true(); },
      [&](internal::Builder& b, const internal::Body& first) {
        const internal::Closures branches = TraceTogether(b, {}, {first, second});
        return b.Add(b.ops()->At("Cond"), internal::Joined({predicate.value()}, branches.captures),
                     {{"then", branches.functions[0]}, {"else", branches.functions[1]}});
      });
}

namespace internal {
namespace {

Types CondTypes(const Call& call) {
  Require(TypeOf(call[0]) == Type{kBool}, "the predicate must be a bool scalar, not ",
          TypeOf(call[0]));
  const std::vector<Type> results = ResultTypes(*call.attributes.Get<FunctionPtr>("then"));
  Require(!results.empty(), "a branch must give at least one value");
  for (const char* name : {"then", "else"}) {
    const Function& branch = *call.attributes.Get<FunctionPtr>(name);
    RequireTypes(call, ArgumentTypes(branch), TypesOf(call.operands.subspan(1)),
                 "a branch's arguments");
    RequireTypes(call, ResultTypes(branch), results, "the second branch's results");
  }
  return {results.begin(), results.end()};
}

// A Cond on the same predicate, of what `derive` makes of each branch. Its results go to the chosen
// ones of `count` positions.
Values DeriveBranches(const Call& call, const Selection& chosen, size_t count,
                      const std::function<Values(const Inlined&)>& derive) {
  const auto branch = [&](const char* name) {
    return [&, name] {
      const Values arguments = Joined({}, call.operands.subspan(1));
      return derive(Inlined(call.builder, *call.attributes.Get<FunctionPtr>(name), arguments,
                            MovingAmong(call, arguments)));
    };
  };
  const Values derived = Cond(call[0], branch("then"), branch("else"));
  Values all(count);
  std::span<const Value> rest = derived;
  chosen.Into(all, rest);
  return all;
}

Values CondJvp(const Call& call, const Values& tangents) {
  const Selection floats = Selection::Floats(call.results);
  return DeriveBranches(call, floats, call.results.size(), [&](const Inlined& branch) {
    const Values seeds(tangents.begin() + 1, tangents.end());
    return floats.FromOrNothing(
        call.differentiator->push_forward(branch.results, branch.sources, seeds), branch.results);
  });
}

Values CondVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  const Selection chosen(1, call.size(), [&](size_t i) { return wanted[i]; });
  return DeriveBranches(call, chosen, call.size(), [&](const Inlined& branch) {
    const Values pulled =
        call.differentiator->pull_back(branch.results, branch.sources, cotangents);
    return chosen.FromOrNothing(Joined({Value()}, pulled), call.operands);
  });
}

Values BatchCond(const Call& call, const Batch& batch) {
  if (batch.mapped[0]) {
    return CanGoTogether(call) ? BatchBothBranches(call, batch) : BatchOneByOne(call, batch);
  }
  const auto branch = [&](const char* name, const std::vector<bool>& must_be_mapped) {
    const Function& single = *call.attributes.Get<FunctionPtr>(name);
    return Trace(call.builder, TypesOf(call.operands.subspan(1)),
                 [&](const Values& arguments) {
                   Values results = batch.replay(call.builder, single, arguments, batch.size);
                   for (size_t i = 0; i < must_be_mapped.size(); ++i) {
                     if (must_be_mapped[i]) {
                       results[i] = AsMapped(results[i], IsMapped(TypeOf(results[i]), single, i),
                                             batch.size);
                     }
                   }
                   return results;
                 })
        .function;
  };
  const auto mapped_in = [&](const FunctionPtr& batched) {
    std::vector<bool> mapped;
    for (const Type& type : ResultTypes(*batched)) {
      mapped.push_back(IsMapped(type, *call.attributes.Get<FunctionPtr>("then"), mapped.size()));
    }
    return mapped;
  };
  const FunctionPtr second = branch("else", mapped_in(branch("then", {})));
  return call.builder.Add(call.op, call.operands,
                          {{"then", branch("then", mapped_in(second))}, {"else", second}});
}

}  // namespace

Value CheckAnyDType(Value x, Value condition, const std::string& message) {
  const bool is_number = IsArithmetic(x.dtype()) && x.dtype() != kBool;
  return CastIfNeeded(Check(is_number ? x : Cast(x, kFloat32), condition, message), x.dtype());
}

Values CheckedBranch(Values results, Value is_taken, const absl::Status& other) {
  for (Value& x : results) x = CheckAnyDType(x, is_taken, std::string(other.message()));
  return results;
}

Values AddWithBoundSubgraphs(Builder& builder, const OpDef& op, const Values& operands,
                             Attributes attributes,
                             absl::FunctionRef<Function(const Function&)> bind) {
  if (op.primitive != Primitive::kCond) {
    return builder.Add(op, operands, MapSubgraphs(std::move(attributes), bind));
  }
  const auto branch = [&](const char* name) {
    absl::StatusOr<FunctionPtr> bound = CatchErrors(
        [&] { return std::make_shared<const Function>(bind(*attributes.Get<FunctionPtr>(name))); });
    if (!absl::IsInvalidArgument(bound.status())) RequireOk(bound.status());
    return bound;
  };
  const absl::StatusOr<FunctionPtr> first = branch("then");
  const absl::StatusOr<FunctionPtr> second = branch("else");
  if (first.ok() && second.ok()) {
    return builder.Add(op, operands, {{"then", *first}, {"else", *second}});
  }
  Require(first.ok() || second.ok(), std::string(first.status().message()),
          "; and in the other branch, ", std::string(second.status().message()));
  return CheckedBranch(
      Replay(builder, first.ok() ? **first : **second, Part(operands, 1, operands.size() - 1)),
      first.ok() ? operands[0] : Not(operands[0]), (first.ok() ? second : first).status());
}

void RegisterCond(OpRegistry& ops) {
  ops.Add({.name = "Cond",
           .summary = "Runs one of two subgraphs. The inputs are a bool scalar and the captures.",
           .arity = {1, Arity::kAny},
           .attributes = {{"then", AttributeKind::kGraph}, {"else", AttributeKind::kGraph}},
           .primitive = Primitive::kCond,
           .infer = CondTypes,
           .jvp = CondJvp,
           .vjp = CondVjp,
           .batch = BatchCond});
}

}  // namespace internal
}  // namespace pullback
