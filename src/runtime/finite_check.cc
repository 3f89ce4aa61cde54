#include "runtime/finite_check.h"

#include "graph/function.h"
#include "ops/rules.h"
#include "runtime/failed_run.h"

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
  const Function function =
      Expand(WithoutFiniteChecks(source.function), signature.Bind(inputs), source.ops);
  for (const Evaluated& result :
       Evaluate(function, EnvironmentOf(function, source, signature, inputs, state))) {
    const auto [harm, node] = result.culprit;
    if (node == nullptr) continue;
    error.place = node->origin->ToString();
    error.cause = Text(IsLeaf(node->op->primitive) ? "it holds " : "it makes ",
                       harm == Culprit::Harm::kNan ? "a NaN" : "an infinity");
    return;
  }
}

}  // namespace pullback::internal
