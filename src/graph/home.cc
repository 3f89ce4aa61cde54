#include "graph/home.h"

#include "graph/boundary.h"
#include "graph/op_def.h"
#include "graph/stateful.h"

namespace pullback::internal {

Residence ResidenceOfLeaf(const Node& leaf, size_t position, const Boundary& boundary) {
  switch (leaf.op->primitive) {
    case Primitive::kConstant: return {Home::kConstant};
    case Primitive::kRandomKey: return {Home::kKey};
    case Primitive::kArgument: return {Home::kInput, static_cast<int>(position)};
    case Primitive::kInput: return {Home::kInput, boundary.input_index.at(LeafName(leaf))};
    default: return {Home::kState, boundary.state_index.at(LeafName(leaf))};
  }
}

Residence ResidenceOfResult(size_t result, const Boundary& boundary) {
  const size_t outputs = boundary.outputs.size();
  if (result < outputs) return {Home::kOutput, static_cast<int>(result)};
  return {Home::kState, boundary.updated[result - outputs]};
}

}  // namespace pullback::internal
