#include "runtime/finite_check.h"

#include "base/philox.h"
#include "graph/function.h"
#include "ops/rules.h"
#include "reference/evaluate.h"

namespace pullback::internal {
namespace {

constexpr const char* kNotFinite =
    "its result, an output or an update of the program, is not finite";

// The function as it was before WithFiniteResults.
Function WithoutFiniteChecks(Function function) {
  for (ValueId& result : function.results) {
    const Node& node = function.nodes[result.node];
    if (node.op->primitive == Primitive::kCheck &&
        node.attributes.Get<std::string>("message") == kNotFinite) {
      result = node.operands[0];
    }
  }
  RemoveDeadNodes(function);
  return function;
}

}  // namespace

Function WithFiniteResults(const Function& function, const OpsPtr& ops) {
  Builder builder(State(), ops);
  Values results = Replay(builder, function, {});
  for (Value& result : results) {
    const Override origin(builder.context.origin, NodeOf(result).origin);
    if (result.dtype() == kFloat32 || result.dtype() == kFloat64) {
      result = Check(result, IsFinite(result), kNotFinite);
    }
  }
  return TakeFunction(builder, 0, results);
}

void BlameNonFinite(Error& error, const Source& source, const Signature& signature,
                    const GivenInputs& inputs, const State& state) {
  if (error.cause != kNotFinite) return;
  Environment environment = {.key = FoldKey(state.seed(), state.step()),
                             .training = source.training};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) {
      environment.named.emplace(signature.inputs[i].name, Tensor(*inputs[i]));
    }
  }
  for (const NamedType& tensor : signature.state) {
    environment.named.emplace(tensor.name, Unwrap(state.Get(tensor.name)).Cast(tensor.type.dtype));
  }
  const Function function =
      Expand(WithoutFiniteChecks(source.function), signature.Bind(inputs), source.ops);
  for (const Evaluated& result : Evaluate(function, environment)) {
    const auto [harm, node] = result.culprit;
    if (node == nullptr) continue;
    error.place = node->origin->ToString();
    error.cause = Text(IsLeaf(node->op->primitive) ? "it holds " : "it makes ",
                       harm == Culprit::Harm::kNan ? "a NaN" : "an infinity");
    return;
  }
}

}  // namespace pullback::internal
