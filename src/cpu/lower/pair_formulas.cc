#include "cpu/lower/pair_formulas.h"

#include "graph/function.h"

namespace pullback::internal {

Pairing PairFormulas(const Function& function, const InstructionSet& set, bool enabled) {
  const std::vector<Node>& nodes = function.nodes;
  Pairing pairing = {.absorbed = std::vector<bool>(nodes.size())};
  std::vector<int> uses = CountUses(function);
  for (const Node& node : nodes) pairing.formulas.push_back({node.op->primitive});
  // From the end, so that a node's fate is settled before it could take a partner of its own.
  for (size_t index = nodes.size(); enabled && index-- > 0;) {
    const Node& outer = nodes[index];
    if (!IsElementwise(outer.op->primitive) || pairing.absorbed[index]) continue;
    const Type& type = outer.types[0];
    if (ElementCount(type.shape).size() <= 1) continue;
    for (int position = 0; position < std::ssize(outer.operands); ++position) {
      const int candidate = outer.operands[position].node;
      const Node& inner = nodes[candidate];
      const Formula formula = {outer.op->primitive, inner.op->primitive, position};
      // Comparing again is cheaper than storing and loading bools, however many uses there are.
      if (!IsElementwise(formula.inner) || (uses[candidate] > 1 && !IsComparison(formula.inner))) {
        continue;
      }
      if (inner.types[0].shape != type.shape ||
          function.TypeOf(inner.operands[0]).dtype != type.dtype) {
        continue;
      }
      if (FindVectorElementwise(set, formula, type.dtype) == nullptr) continue;
      pairing.formulas[index] = formula;
      pairing.absorbed[candidate] = --uses[candidate] == 0;
      break;
    }
  }
  return pairing;
}

}  // namespace pullback::internal
