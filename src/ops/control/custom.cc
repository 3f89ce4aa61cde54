#include "pullback/custom.h"

#include "ops/control/batched_subgraph.h"
#include "ops/control/motion.h"
#include "ops/control/subgraphs.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/rules.h"

namespace pullback {
namespace internal {
namespace {

using VjpRule = decltype(OpDef::vjp);

// One for each input, in its type, with the zeros spelled out.
Values CheckedGradients(Values gradients, const Values& inputs) {
  RequireOk(inputs[0].builder()->status());
  Require(gradients.size() == inputs.size(), "the gradient rule must give ", inputs.size(),
          " values, not ", gradients.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value given = OrZeros(gradients[i], inputs[i]);
    Require(given.dtype() == inputs[i].dtype() && MayBeEqual(given.shape(), inputs[i].shape()),
            "the gradient of input ", i, " must be ", TypeOf(inputs[i]), ", not ", TypeOf(given));
    gradients[i] = BroadcastIfNeeded(given, inputs[i].shape());
  }
  return gradients;
}

Values WithZeros(Values cotangents, std::span<const Value> like) {
  for (size_t i = 0; i < like.size(); ++i) {
    cotangents[i] =
        IsFloat(like[i].dtype()) ? OrNothing(cotangents[i], like[i]) : OrZeros({}, like[i]);
  }
  return cotangents;
}

// The vjp is linear in the cotangents, so its own gradient with respect to them is the jvp.
JvpRule ByTransposing(VjpRule vjp) {
  return [vjp = std::move(vjp)](const Call& call, const Values& tangents) {
    Values cotangents;
    for (const Value result : call.results) {
      cotangents.push_back(IsFloat(result.dtype()) ? Copy(OrZeros({}, result)) : Value());
    }
    std::vector<bool> wanted;
    for (const Value tangent : tangents) wanted.push_back(tangent.ok());
    return call.differentiator->transpose(vjp(call, cotangents, wanted), cotangents, tangents);
  };
}

// The operands are the inputs and the captures. The backward subgraph takes the inputs, the
// results, their cotangents and the captures.
struct CustomGradientForm {
  explicit CustomGradientForm(const Call& call)
      : forward(*call.attributes.Get<FunctionPtr>("forward")),
        backward(*call.attributes.Get<FunctionPtr>("backward")),
        inputs(backward.results.size()) {}

  Values BackwardArguments(std::span<const Value> operands, std::span<const Value> results,
                           const Values& cotangents) const {
    return Joined(Joined(Joined(Part(operands, 0, inputs), results), cotangents),
                  operands.subspan(inputs));
  }

  const Function& forward;
  const Function& backward;
  size_t inputs;
};

Values ExpandCustomGradient(const Call& call) {
  const CustomGradientForm form(call);
  Require(form.inputs <= call.size() && !form.forward.results.empty(),
          "it needs a result, and an input for each gradient");
  RequireTypes(call, ArgumentTypes(form.forward), TypesOf(call.operands), "the forward arguments");
  Values results = Replay(call.builder, form.forward, Joined({}, call.operands));
  RequireTypes(call, ArgumentTypes(form.backward),
               TypesOf(form.BackwardArguments(call.operands, results, results)),
               "the backward arguments");
  RequireTypes(call, ResultTypes(form.backward), TypesOf(call.operands.first(form.inputs)),
               "the gradients");
  return results;
}

Values StatedGradients(const Call& call, const Values& cotangents,
                       const std::vector<bool>& /*wanted*/) {
  const CustomGradientForm form(call);
  Values gradients = Replay(
      call.builder, form.backward,
      form.BackwardArguments(call.operands, call.results, WithZeros(cotangents, call.results)));
  gradients.resize(call.size());
  return gradients;
}

// The rule says nothing of the captures, so their derivatives are those of the forward subgraph.
Inlined ForwardByCaptures(const Call& call) {
  const CustomGradientForm form(call);
  Moving moving = MovingAmong(call, call.operands);
  std::fill_n(moving.begin(), form.inputs, false);
  const std::vector<int> uses = CountUses(form.forward);
  for (size_t i = form.inputs; i < call.size(); ++i) {
    const bool is_input =
        std::ranges::count(call.operands.first(form.inputs), call[i].id(), &Value::id) > 0;
    Require(!moving[i] || uses[i] == 0 || !is_input, "the custom gradient at ",
            NodeOf(call.result()).origin->source,
            " also uses an input as an outer value, which "
            "would count twice; use the function's argument");
  }
  return {call.builder, form.forward, Joined({}, call.operands), moving};
}

Values AddEach(Values sums, const Values& terms) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = AddTerms(sums[i], terms[i]);
  return sums;
}

Values CustomGradientJvp(const Call& call, const Values& tangents) {
  const Inlined forward = ForwardByCaptures(call);
  Values of_inputs = Part(tangents, 0, CustomGradientForm(call).inputs);
  of_inputs.resize(call.size());
  return AddEach(ByTransposing(StatedGradients)(call, of_inputs),
                 call.differentiator->push_forward(forward.results, forward.sources, tangents));
}

Values CustomGradientVjp(const Call& call, const Values& cotangents,
                         const std::vector<bool>& wanted) {
  const Inlined forward = ForwardByCaptures(call);
  return AddEach(StatedGradients(call, cotangents, wanted),
                 call.differentiator->pull_back(forward.results, forward.sources, cotangents));
}

// Each example has a gradient of its own, so all the inputs are mapped.
Values BatchCustomGradient(const Call& call, const Batch& batch) {
  const CustomGradientForm form(call);
  const Values operands =
      Joined(Part(AllMapped(call, batch), 0, form.inputs), call.operands.subspan(form.inputs));
  const FunctionPtr forward = BatchedSubgraph(call.builder, batch, form.forward, TypesOf(operands));
  const Values results = Replay(call.builder, *forward, operands);
  const FunctionPtr backward =
      BatchedSubgraph(call.builder, batch, form.backward,
                      TypesOf(form.BackwardArguments(operands, results, results)));
  return call.builder.Add(call.op, operands, {{"forward", forward}, {"backward", backward}});
}

Values AddCustomGradient(Builder& builder, const Values& inputs, const Body& forward,
                         const Body& backward) {
  const Closure first = Trace(builder, TypesOf(inputs), forward);
  std::vector<Type> types = TypesOf(inputs);
  for (int twice = 0; twice < 2; ++twice) {
    std::ranges::copy(ResultTypes(*first.function), std::back_inserter(types));
  }
  const Closure second = Trace(builder, types, [&](const Values& all) {
    return CheckedGradients(backward(all), Part(all, 0, inputs.size()));
  });
  const Closures both = ShareCaptures(builder, {first, second});
  return builder.Add(builder.ops()->At("CustomGradient"), Joined(inputs, both.captures),
                     {{"forward", both.functions[0]}, {"backward", both.functions[1]}});
}

OpDef Define(const CustomOp& op) {
  Require(!op.name.empty() && op.types && op.kernel, "the op \"", op.name,
          "\" needs a name, a rule for its types and a kernel");
  const VjpRule vjp = [gradient = op.gradient](const Call& call, const Values& cotangents,
                                               const std::vector<bool>& /*wanted*/) {
    Require(gradient != nullptr, "the op ", call.op.name, " has no gradient rule");
    const Values inputs = Joined({}, call.operands);
    return CheckedGradients(
        gradient(inputs, Joined({}, call.results), WithZeros(cotangents, call.results)), inputs);
  };
  return {.name = op.name,
          .arity = {1, Arity::kAny},
          .primitive = Primitive::kHostKernel,
          .infer =
              [types = op.types](const Call& call) {
                std::vector<ArrayType> given;
                for (const Value operand : call.operands) {
                  given.push_back({operand.dtype(), operand.shape()});
                }
                Types results;
                for (const ArrayType& type : Unwrap(types(given))) {
                  results.push_back({type.dtype, type.shape});
                }
                Require(!results.empty(), "an op needs at least one result");
                return results;
              },
          .kernel =
              [kernel = op.kernel](const Attributes&, std::span<const TensorView> operands,
                                   std::span<const MutableTensorView> results) {
                RequireOk(kernel(operands, results));
              },
          .jvp = ByTransposing(vjp),
          .vjp = vjp,
          .kernel_takes_rows = false};
}

}  // namespace

void RegisterCustom(OpRegistry& ops) {
  ops.Add({.name = "CustomGradient",
           .summary =
               "The forward subgraph of the inputs and captures. The backward one maps the "
               "inputs, the results, their gradients and the captures to the inputs' gradients.",
           .arity = {1, Arity::kAny},
           .attributes = {{"forward", AttributeKind::kGraph}, {"backward", AttributeKind::kGraph}},
           .expand = ExpandCustomGradient,
           .jvp = CustomGradientJvp,
           .vjp = CustomGradientVjp,
           .batch = BatchCustomGradient});
}

}  // namespace internal

Values CustomGradient(const Values& inputs, const std::function<Values(const Values&)>& forward,
                      const GradientRule& gradient, std::source_location where) {
  using internal::Part;
  internal::Builder* builder = internal::BuilderOf(internal::ToOperands(inputs, where));
  const internal::Body backward = internal::AsCalledFromHere(builder, [&](const Values& all) {
    const size_t results = (all.size() - inputs.size()) / 2;
    return gradient(Part(all, 0, inputs.size()), Part(all, inputs.size(), results),
                    Part(all, inputs.size() + results, results));
  });
  return BuildAround(builder, {"CustomGradient", where}, inputs.size(), forward,
                     [&](internal::Builder& b, const internal::Body& body) {
                       for (const Value input : inputs) b.RequireOwn(input);
                       return internal::AddCustomGradient(b, inputs, body, backward);
                     });
}

absl::StatusOr<std::shared_ptr<const OpRegistry>> ExtendOps(
    const std::vector<CustomOp>& ops, const std::shared_ptr<const OpRegistry>& base) {
  return internal::CatchErrors([&]() -> std::shared_ptr<const OpRegistry> {
    auto extended = std::make_shared<OpRegistry>(*base);
    for (const CustomOp& op : ops) extended->Add(internal::Define(op));
    return extended;
  });
}

Values CallOp(std::string_view name, const Values& inputs, int result_count,
              std::source_location where) {
  return Build(internal::BuilderOf(internal::ToOperands(inputs, where)), {name, where},
               std::max(result_count, 1), [&](internal::Builder& builder) {
                 Values results = builder.Add(builder.ops()->At(name), inputs, {});
                 internal::Require(std::ssize(results) == result_count, "it has ", results.size(),
                                   " results, not ", result_count);
                 return results;
               });
}

}  // namespace pullback
