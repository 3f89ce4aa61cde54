#include "runtime/training_mode.h"

#include <algorithm>

#include "base/error.h"
#include "graph/function.h"

namespace pullback::internal {
namespace {

bool DependsOnMode(const Node& node) {
  if (node.op->primitive == Primitive::kIsTraining) return true;
  const Attributes& attributes = node.attributes;
  if (!attributes.Has("inference") || attributes.Bool("inference")) return false;
  return !(node.operands.size() == 1 && attributes.Has("rate") && attributes.Float("rate") == 0);
}

// A matrix's gradient may be one for each example, or for each row of a Jacobian.
bool FitsGradientOf(const Type& parameter, const Type& type) {
  if (parameter.shape.size() < 2) return type == parameter;
  return type.dtype == parameter.dtype && type.shape.size() >= parameter.shape.size() &&
         std::equal(parameter.shape.rbegin(), parameter.shape.rend(), type.shape.rbegin());
}

// Nodes do not record what a derivative was taken by, so this goes by the types of the values that
// come from a derivative and that the user's own nodes or the results hold.
bool HasGradientOfParameter(const Function& function, const std::vector<NamedValue>& parameters) {
  std::vector<bool> is_derived;
  std::vector<ValueId> in_users_hands = function.results;
  for (const Node& node : function.nodes) {
    const bool is_derivative =
        HoldsWithin(node, [](const Node& n) { return n.origin->derivative; });
    is_derived.push_back(is_derivative || std::ranges::any_of(node.operands, [&](ValueId id) {
                           return static_cast<bool>(is_derived[id.node]);
                         }));
    if (!is_derivative) {
      in_users_hands.insert(in_users_hands.end(), node.operands.begin(), node.operands.end());
    }
  }
  return std::ranges::any_of(in_users_hands, [&](ValueId id) {
    return is_derived[id.node] && std::ranges::any_of(parameters, [&](const NamedValue& parameter) {
             return FitsGradientOf(TypeOf(parameter.value), function.TypeOf(id));
           });
  });
}

}  // namespace

void RequireInferenceIsMeant(const Graph& graph, const Function& function,
                             std::string_view option) {
  OriginPtr first;
  AnyNode(function, [&](const Node& node) {
    if (DependsOnMode(node)) first = node.origin;
    return first != nullptr;
  });
  if (first == nullptr || !HasGradientOfParameter(function, graph.parameters())) return;
  Fail(*first,
       ": is this program for training or for inference? It computes gradients of parameters but "
       "updates none, and this op differs between the two; set ",
       option, " to true or false");
}

}  // namespace pullback::internal
