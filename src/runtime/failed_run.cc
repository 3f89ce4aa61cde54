#include "runtime/failed_run.h"

#include "absl/strings/str_join.h"
#include "base/philox.h"
#include "graph/function.h"
#include "graph/stateful.h"

namespace pullback::internal {
namespace {

// The evaluator would take minutes over a whole model.
bool IsSlow(const Node& node) {
  const Primitive primitive = node.op->primitive;
  return primitive == Primitive::kBatchMatMul || primitive == Primitive::kHostKernel ||
         IsControlFlow(primitive);
}

// `part` gives the indices and whether each is in range. Empty if they all are.
std::string DescribeBadIndex(const Function& part, const Environment& environment) {
  const std::vector<Evaluated> results = Evaluate(part, environment);
  const std::span<const bool> in_range = results[1].tensor.values<bool>();
  const size_t bad = std::ranges::find(in_range, false) - in_range.begin();
  if (bad == in_range.size()) return "";
  std::vector<std::string> inputs;
  for (const Node& node : part.nodes) {
    if (node.op->primitive == Primitive::kInput) inputs.push_back(Text("\"", LeafName(node), "\""));
  }
  return Text(": it is ", results[0].tensor.values<int64_t>()[bad], inputs.empty() ? "" : ", from ",
              absl::StrJoin(inputs, " and "));
}

}  // namespace

Environment EnvironmentOf(const Function& part, const Source& source, const Signature& signature,
                          const GivenInputs& inputs, const State& state) {
  Environment environment = {.key = FoldKey(state.seed(), state.step()),
                             .training = source.training};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) {
      environment.named.emplace(signature.inputs[i].name, Tensor(*inputs[i]));
    }
  }
  for (const Node& node : part.nodes) {
    if (!IsStateful(node.op->primitive)) continue;
    environment.named.emplace(LeafName(node),
                              Unwrap(state.Get(LeafName(node))).Cast(node.types[0].dtype));
  }
  return environment;
}

void ShowBadIndex(Error& error, const Source& source, const Signature& signature,
                  const GivenInputs& inputs, const State& state) {
  if (error.cause.find(" is outside [0, ") == std::string::npos) return;
  const auto describe = [&]() -> std::string {
    const Function whole = Expand(source.function, signature.Bind(inputs), source.ops);
    for (const Node& node : whole.nodes) {
      if (node.op->primitive != Primitive::kCheck || node.types[0].dtype != kInt64 ||
          node.attributes.Get<std::string>("message") != error.cause ||
          node.origin->ToString() != error.place) {
        continue;
      }
      Function part = {whole.nodes, 0, {node.operands[0], node.operands[1]}};
      RemoveDeadNodes(part);
      if (AnyNode(part, IsSlow)) continue;
      std::string found =
          DescribeBadIndex(part, EnvironmentOf(part, source, signature, inputs, state));
      if (!found.empty()) return found;
    }
    return "";
  };
  error.cause += CatchErrors(describe).value_or("");
}

}  // namespace pullback::internal
