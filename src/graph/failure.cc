#include "graph/failure.h"

#include "base/error.h"

namespace pullback::internal {

std::string FailureOf(const Node& node, std::span<const Type> operand_types) {
  const auto out_of_range = [](const Dim& size) {
    return Text("an index is out of range for an axis of size ", size);
  };
  if (node.op->Has(Trait::kUpdatesRows)) return out_of_range(node.types[0].shape[1]);
  switch (node.op->primitive) {
    case Primitive::kCheck: return node.attributes.Get<std::string>("message");
    case Primitive::kGatherRows: return out_of_range(operand_types[0].shape[1]);
    case Primitive::kScatterAddRows: return out_of_range(node.types[0].shape[1]);
    case Primitive::kDiv:
    case Primitive::kRem: return IsFloat(node.types[0].dtype) ? "" : "integer division by 0";
    default: return "";
  }
}

bool CanFail(const Node& node) {
  const Primitive primitive = node.op->primitive;
  return primitive == Primitive::kCheck || primitive == Primitive::kGatherRows ||
         !FailureOf(node, {}).empty();
}

}  // namespace pullback::internal
