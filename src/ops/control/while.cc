#include "ops/control/while.h"

#include <algorithm>

#include "ops/control/motion.h"
#include "ops/control/rekey.h"
#include "ops/families.h"
#include "pullback/ops/control_flow.h"

namespace pullback {

Values While(const Values& carries, const std::function<Value(const Values&)>& condition,
             const std::function<Values(const Values&)>& body, const WhileOptions& options,
             std::source_location where) {
  internal::Builder* builder = internal::BuilderOf(internal::ToOperands(carries, where));
  const internal::Body test =
      internal::AsLoopFromHere(builder, [&](const Values& now) { return Values{condition(now)}; });
  const internal::Body step = internal::AsLoopFromHere(builder, body);
  return Build(builder, {"While", where}, carries.size(), [&](internal::Builder& b) {
    for (const Value carry : carries) b.RequireOwn(carry);
    return AddWhile(b, carries, test, step, options.max_iterations);
  });
}

namespace internal {
namespace {

Types WhileTypes(const Call& call) {
  const WhileForm loop(call.attributes);
  Require(loop.max_iterations.value_or(0) >= 0, "max_iterations cannot be negative");
  std::vector<Type> types = TypesOf(call.operands);
  RequireTypes(call, ArgumentTypes(*loop.condition), types, "the condition's arguments");
  RequireTypes(call, ArgumentTypes(*loop.body), types, "the body's arguments");
  RequireTypes(call, ResultTypes(*loop.condition), {{kBool}}, "the condition's results");
  types.resize(std::clamp<size_t>(loop.body->results.size(), 1, types.size()));
  RequireTypes(call, ResultTypes(*loop.body), types, "the next carries");
  return {types.begin(), types.end()};
}

// One loop carries the values and their tangents together.
Values WhileJvp(const Call& call, const Values& tangents) {
  const WhileForm loop(call.attributes);
  const size_t count = call.results.size();
  const Moving moving = MovingInLoop(*loop.body, count, MovingAmong(call, call.operands));
  const Selection moving_carries(0, count,
                                 [&](size_t i) { return moving[i] && IsFloat(call[i].dtype()); });
  const auto arguments = [&](const Values& now) {
    return Joined(Part(now, 0, count), call.operands.subspan(count));
  };
  const Body step = [&](const Values& now) {
    const Inlined body(call.builder, *loop.body, arguments(now), moving);
    Values seeds = tangents;
    std::span<const Value> rest = std::span(now).subspan(count);
    moving_carries.Into(seeds, rest);
    const Values moved = call.differentiator->push_forward(body.results, body.sources, seeds);
    return Joined(body.results, moving_carries.FromOrNothing(moved, body.results));
  };
  const Values all = AddWhile(
      call.builder,
      Joined(Part(call.operands, 0, count), moving_carries.FromOrNothing(tangents, call.operands)),
      [&](const Values& now) { return Replay(call.builder, *loop.condition, arguments(now)); },
      step, loop.max_iterations);
  Values result_tangents(count);
  std::span<const Value> rest = std::span(all).subspan(count);
  moving_carries.Into(result_tangents, rest);
  return result_tangents;
}

// The loop goes on while any example does, and the others keep their carries.
Values BatchInLockstep(const Call& call, const Batch& batch) {
  const WhileForm loop(call.attributes);
  const size_t count = loop.body->results.size();
  const Closure single =
      Trace(call.builder, ExampleTypes(call, batch), [&](const Values& operands) {
        const auto arguments = [&](const Values& now) {
          return Joined(Part(now, 0, count), std::span(operands).subspan(count));
        };
        const Body step = [&](const Values& now) {
          const Lockstep lockstep = GoesOn(loop, arguments(now), now.back());
          const Values next = lockstep.Step(Part(now, 0, count), [&] {
            return Replay(call.builder, *loop.body, arguments(now));
          });
          return Joined(next, {&lockstep.own, 1});
        };
        const Values last = AddWhile(
            call.builder,
            Joined(Part(operands, 0, count), Values{Resolve(call.builder, true, kBool)}),
            [&](const Values& now) { return Values{GoesOn(loop, arguments(now), now.back()).any}; },
            step, loop.max_iterations);
        return Part(last, 0, count);
      });
  return batch.replay(call.builder, *single.function, Joined({}, call.operands), batch.size);
}

Values BatchWhile(const Call& call, const Batch& batch) {
  const WhileForm loop(call.attributes);
  Values operands = Joined({}, call.operands);
  const FunctionPtr body =
      BatchLoopBody(call, batch, *loop.body, std::span(operands).first(loop.body->results.size()),
                    [&] { return TypesOf(operands); });
  const FunctionPtr condition =
      Trace(call.builder, TypesOf(operands), [&](const Values& arguments) {
        return batch.replay(call.builder, *loop.condition, arguments, batch.size);
      }).function;
  if (IsMapped(ResultTypes(*condition)[0], *loop.condition, 0)) {
    return CanGoTogether(call) ? BatchInLockstep(call, batch) : BatchOneByOne(call, batch);
  }
  return call.builder.Add(call.op, operands,
                          call.attributes.With("condition", condition).With("body", body));
}

}  // namespace

Values AddWhile(Builder& builder, const Values& carries, const Body& condition, const Body& body,
                std::optional<int64_t> max_iterations) {
  const Closures loop = TraceTogether(builder, TypesOf(carries), {condition, body});
  const size_t count = loop.functions[1]->results.size();
  Require(count == carries.size(), "the body must give ", carries.size(), " carries, not ", count);
  Attributes attributes = {{"condition", loop.functions[0]}, {"body", loop.functions[1]}};
  if (max_iterations) attributes.Set("max_iterations", *max_iterations);
  return builder.Add(builder.ops()->At("While"), Joined(carries, loop.captures), attributes);
}

Lockstep GoesOn(const WhileForm& loop, const Values& arguments, Value kept_up) {
  const Value holds = Replay(*kept_up.builder(), *loop.condition, arguments)[0];
  return Lockstep(std::ranges::any_of(loop.condition->nodes, Draws) ? holds & kept_up : holds);
}

void RegisterWhile(OpRegistry& ops) {
  RegisterLockstep(ops);
  ops.Add({.name = "While",
           .summary = "Repeats a body while a condition holds. The inputs are the first carries "
                      "and the captures.",
           .arity = {1, Arity::kAny},
           .attributes = {{"condition", AttributeKind::kGraph},
                          {"body", AttributeKind::kGraph},
                          {"max_iterations", AttributeKind::kInt, kOptional}},
           .primitive = Primitive::kWhile,
           .infer = WhileTypes,
           .jvp = WhileJvp,
           .vjp = WhileVjp,
           .batch = BatchWhile});
}

}  // namespace internal
}  // namespace pullback
