#include "ops/families.h"
#include "ops/subgraphs.h"
#include "pullback/ops/control_flow.h"

namespace pullback {

Values Cond(Operand predicate, const std::function<Values()>& if_true,
            const std::function<Values()>& if_false) {
  internal::Builder* builder = predicate.value().builder();
  std::optional<size_t> count;
  const internal::Body first = internal::AsCalledFromHere(builder, [&](const Values&) {
    Values results = if_true();
    count = results.size();
    return results;
  });
  const internal::Body second =
      internal::AsCalledFromHere(builder, [&](const Values&) { return if_false(); });
  if (predicate.is_literal())
    return internal::LiteralTensor(predicate).item() != 0 ? if_true() : if_false();
  Values results = Build(builder, {"Cond", predicate.where()}, 0, [&](internal::Builder& b) {
    const internal::Closures branches = TraceTogether(b, {}, {first, second});
    return b.Add(b.ops()->At("Cond"), internal::Joined({predicate.value()}, branches.captures),
                 {{"then", branches.functions[0]}, {"else", branches.functions[1]}});
  });
  // After an error the caller still gets as many values as it expects.
  if (!count) first({});
  results.resize(*count, Value(builder, {}));
  return results;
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
      return derive(Inlined(call.builder, *call.attributes.Get<FunctionPtr>(name),
                            Joined({}, call.operands.subspan(1))));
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
    return floats.FromOrZeros(
        call.differentiator->push_forward(branch.results, branch.sources, seeds), branch.results);
  });
}

Values CondVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  const Selection chosen(1, call.size(), [&](size_t i) { return wanted[i]; });
  return DeriveBranches(call, chosen, call.size(), [&](const Inlined& branch) {
    const Values sources = chosen.From(Joined({call[0]}, branch.sources));
    return Selection::Floats(sources).FromOrZeros(
        call.differentiator->pull_back(branch.results, sources, cotangents), sources);
  });
}

}  // namespace

void RegisterCond(OpRegistry& ops) {
  ops.Add({.name = "Cond",
           .summary = "Runs one of two subgraphs. The inputs are a bool scalar and the captures.",
           .arity = {1, Arity::kAny},
           .attributes = {{"then", AttributeKind::kGraph}, {"else", AttributeKind::kGraph}},
           .primitive = Primitive::kCond,
           .infer = CondTypes,
           .jvp = CondJvp,
           .vjp = CondVjp});
}

}  // namespace internal
}  // namespace pullback
