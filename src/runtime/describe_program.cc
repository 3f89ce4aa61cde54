#include "runtime/describe_program.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "runtime/training_mode.h"

namespace pullback::internal {
namespace {

// Lists the leaves in the signature, and makes each update a further result. Returns whether one of
// those is of a parameter.
bool CollectBoundary(Function& function, Signature& signature) {
  absl::flat_hash_map<int, int> state_index;
  absl::flat_hash_map<int, ValueId> new_values;
  bool trains = false;
  for (int index = 0; index < std::ssize(function.nodes); ++index) {
    const Node& node = function.nodes[index];
    if (node.op->primitive == Primitive::kInput) {
      std::ranges::find(signature.inputs, LeafName(node), &NamedType::name)->needed = true;
    } else if (IsStateful(node.op->primitive)) {
      state_index[index] = static_cast<int>(signature.state.size());
      signature.state.push_back({LeafName(node), node.types[0]});
    }
    for (size_t i = 1; IsUpdate(node) && i < node.operands.size(); i += 2) {
      const int target = node.operands[i].node;
      const auto [earlier, is_new] = new_values.emplace(target, node.operands[i + 1]);
      if (earlier->second != node.operands[i + 1]) {
        Fail(*node.origin, ": \"", LeafName(function.nodes[target]),
             "\" is updated twice in one program");
      }
      if (!is_new) continue;
      function.results.push_back(earlier->second);
      signature.updated.push_back(state_index.at(target));
      trains |= function.nodes[target].op->primitive == Primitive::kParameter;
    }
  }
  return trains;
}

}  // namespace

Description DescribeProgram(const Graph& graph, const Values& outputs, std::optional<bool> training,
                            std::string_view option) {
  const Builder& builder = graph.builder();
  Signature signature = SignatureOfInputs(graph);
  for (const Value output : outputs) {
    Within([&] { return Text("output ", signature.outputs.size()); },
           [&] { builder.RequireOwn(output); });
    signature.outputs.push_back(TypeOf(output));
  }
  Source source = {.function = ExtractFunction(builder, outputs),
                   .ops = builder.ops(),
                   .limits = builder.limits};
  const bool trains = CollectBoundary(source.function, signature);
  if (!training && !trains) RequireInferenceIsMeant(graph, source.function, option);
  source.training = training.value_or(trains);
  return {std::move(source), std::move(signature)};
}

}  // namespace pullback::internal
