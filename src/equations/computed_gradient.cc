#include "equations/computed_gradient.h"

#include "ops/control/batched_subgraph.h"
#include "ops/control/motion.h"

namespace pullback::internal {
namespace {

// The operands are the inputs and the cotangents.
struct Form {
  explicit Form(const Call& call)
      : function(*call.attributes.Get<FunctionPtr>("function")),
        gradient(*call.attributes.Get<FunctionPtr>("gradient")),
        inputs(function.argument_count),
        wanted(0, inputs, [&](size_t i) {
          return std::ranges::count(call.attributes.Get<Ints>("wanted"), static_cast<int64_t>(i)) >
                 0;
        }) {}

  // The function again, where both the wanted inputs and those that move now are sources.
  Inlined Again(const Call& call) const {
    Moving moving = MovingAmong(call, call.operands);
    for (const int64_t i : call.attributes.Get<Ints>("wanted")) moving[i] = true;
    return {call.builder, function, Part(call.operands, 0, inputs), moving};
  }

  Values Cotangents(std::span<const Value> operands) const {
    return Joined({}, operands.subspan(inputs));
  }

  const Function& function;
  const Function& gradient;
  size_t inputs;
  Selection wanted;
};

Values ExpandComputedGradient(const Call& call) {
  const Form form(call);
  Require(form.inputs < call.size() && form.wanted.size() > 0 &&
              form.wanted.size() == call.attributes.Get<Ints>("wanted").size(),
          "it needs a cotangent, and the positions of some inputs");
  const Values inputs = Part(call.operands, 0, form.inputs);
  RequireTypes(call, ArgumentTypes(form.function), TypesOf(inputs), "the function's arguments");
  RequireTypes(call, ResultTypes(form.function), TypesOf(form.Cotangents(call.operands)),
               "the function's results");
  RequireTypes(call, ArgumentTypes(form.gradient), TypesOf(call.operands),
               "the gradient's arguments");
  RequireTypes(call, ResultTypes(form.gradient), TypesOf(form.wanted.From(inputs)),
               "the gradients");
  return Replay(call.builder, form.gradient, Joined({}, call.operands));
}

// The gradient of g·y moves as that of g·dy + dg·y.
Values ComputedGradientJvp(const Call& call, const Values& tangents) {
  const Form form(call);
  const Inlined again = form.Again(call);
  const Values moved = call.differentiator->push_forward(again.results, again.sources, tangents);
  const Values seeds = form.Cotangents(call.operands);
  return form.wanted.From(call.differentiator->pull_back(
      Joined(moved, again.results), again.sources, Joined(seeds, form.Cotangents(tangents))));
}

// The gradient's product with v is g·dy, where dy is the tangent along v.
Values ComputedGradientVjp(const Call& call, const Values& upstream,
                           const std::vector<bool>& /*wanted*/) {
  const Form form(call);
  const Inlined again = form.Again(call);
  Values along(form.inputs);
  std::span<const Value> rest = upstream;
  form.wanted.Into(along, rest);
  const Values moved = call.differentiator->push_forward(again.results, again.sources, along);
  const Values seeds = form.Cotangents(call.operands);
  return Joined(call.differentiator->pull_back(moved, again.sources, seeds), moved);
}

// Each example has gradients of its own, so the wanted inputs are mapped.
Values BatchComputedGradient(const Call& call, const Batch& batch) {
  const Form form(call);
  const Values mapped = AllMapped(call, batch);
  Values inputs = Part(call.operands, 0, form.inputs);
  for (const int64_t i : call.attributes.Get<Ints>("wanted")) inputs[i] = mapped[i];
  const Values operands = Joined(inputs, form.Cotangents(mapped));
  return call.builder.Add(
      call.op, operands,
      call.attributes
          .With("function", BatchedSubgraph(call.builder, batch, form.function, TypesOf(inputs)))
          .With("gradient",
                BatchedSubgraph(call.builder, batch, form.gradient, TypesOf(operands))));
}

}  // namespace

Values ComputedGradient(const Body& function, const Body& gradient, const Values& inputs,
                        const Values& cotangents, const Ints& wanted) {
  Builder& builder = *inputs[0].builder();
  const Values operands = Joined(inputs, cotangents);
  return builder.Add(builder.ops()->At("ComputedGradient"), operands,
                     {{"function", Trace(builder, TypesOf(inputs), function).function},
                      {"gradient", Trace(builder, TypesOf(operands), gradient).function},
                      {"wanted", wanted}});
}

void RegisterComputedGradient(OpRegistry& ops) {
  ops.Add({.name = "ComputedGradient",
           .summary =
               "The gradients of a function's wanted inputs, by a subgraph of all its inputs "
               "and its cotangents. Their own derivatives are taken from the function.",
           .arity = {2, Arity::kAny},
           .attributes = {{"function", AttributeKind::kGraph},
                          {"gradient", AttributeKind::kGraph},
                          {"wanted", AttributeKind::kInts}},
           .expand = ExpandComputedGradient,
           .jvp = ComputedGradientJvp,
           .vjp = ComputedGradientVjp,
           .batch = BatchComputedGradient});
}

}  // namespace pullback::internal
