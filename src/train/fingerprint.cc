#include "train/fingerprint.h"

#include "base/error.h"
#include "graph/op_def.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

uint32_t Fingerprint(const Attribute& attribute, uint32_t sum) {
  return std::visit(
      [sum]<typename T>(const T& value) {
        if constexpr (std::same_as<T, FunctionPtr>) {
          return internal::Fingerprint(*value, sum);
        } else if constexpr (std::same_as<T, TensorPtr>) {
          return Checksum(BytesOf(*value), sum);
        } else if constexpr (std::same_as<T, Ints>) {
          return Checksum(ToString(Extents(value.begin(), value.end())), sum);
        } else if constexpr (std::same_as<T, LossReduce>) {
          return Checksum(Text(static_cast<int>(value)), sum);
        } else {
          return Checksum(Text(value), sum);
        }
      },
      attribute);
}

// Attributes at their defaults are left out, so that a later version may add some. Random streams
// are numbered in order, and a subgraph's captures are listed in order.
uint32_t Fingerprint(const Node& node, std::vector<uint32_t> operands) {
  uint32_t sum = Checksum(Text(node.op->name, node.types[0]));
  for (const AttributeSpec& spec : node.op->attributes) {
    const Attribute* value = node.attributes.Find(spec.name);
    if (value == nullptr || spec.name == "stream" ||
        (spec.presence == AttributeSpec::Presence::kDefaulted && *value == spec.fallback)) {
      continue;
    }
    if (spec.kind == AttributeKind::kGraph) std::ranges::sort(operands);
    sum = Fingerprint(*value, Checksum(spec.name, sum));
  }
  for (const uint32_t operand : operands) sum = Checksum(Text(" ", operand), sum);
  return sum;
}

}  // namespace

uint32_t Fingerprint(const Function& function, uint32_t sum) {
  std::vector<uint32_t> of_nodes;
  const auto of_value = [&](ValueId id) { return Checksum(Text(id.result), of_nodes[id.node]); };
  for (const Node& node : function.nodes) {
    std::vector<uint32_t> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), of_value);
    of_nodes.push_back(Fingerprint(node, std::move(operands)));
  }
  for (const ValueId result : function.results) sum = Checksum(Text(" ", of_value(result)), sum);
  return sum;
}

}  // namespace pullback::internal
