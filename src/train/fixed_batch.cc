#include "train/fixed_batch.h"

#include "graph/control_flow.h"
#include "ops/control/subgraphs.h"

namespace pullback::internal {
namespace {

bool HasName(const Dim& dim) { return std::ranges::count(dim.Names(), FixedBatch::kName) > 0; }

Dim SizeBeforeName(const Shape& shape) {
  return SizeOfAxes(shape, 0, std::ranges::find_if(shape, HasName) - shape.begin());
}

// How often the node holds only because the name stands for one size.
int64_t CountTies(const Values& results) {
  return std::ranges::count_if(NodeOf(results[0]).equalities,
                               [](const Equality& tie) { return HasName(tie.a - tie.b); });
}

}  // namespace

std::vector<Shape> FixedBatch::Renamings(const Shape& shape) const {
  if (std::ranges::any_of(shape, HasName)) return {};
  std::vector<Shape> renamings;
  for (const bool alone : {true, false}) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Dim each = shape[axis] / size_;
      if (each * size_ == shape[axis] && each != -1 && (each == 1) == alone) {
        renamings.push_back(Replaced(shape, axis, {each * kName}));
      }
    }
  }
  return renamings;
}

Values FixedBatch::AddWithSubgraphs(Builder& builder, const Node& node, Values operands) const {
  const size_t carries = CarryCount(*node.op, node.attributes, node.types);
  Attributes attributes = node.attributes;
  std::vector<Type> types = TypesOf(operands);
  if (node.op->primitive == Primitive::kScan) {
    for (size_t i = carries; i < carries + ScanForm(attributes).sequences; ++i) {
      types[i] = RowType(operands[i]);
      if (HasName(operands[i].dim(0))) attributes.Set("length", operands[i].dim(0));
    }
  }
  attributes = MapSubgraphs(std::move(attributes), [&](const Function& subgraph) {
    const auto body = [&](const Values& arguments) {
      return Replay(builder, subgraph, arguments,
                    [&](const Node& inner, const Values& x) { return Add(builder, inner, x); });
    };
    return *Trace(builder, {types.end() - subgraph.argument_count, types.end()}, body).function;
  });
  // A carry that starts without the name, as zeros do, may get it in the body.
  for (size_t i = 0; i < carries; ++i) {
    const Function& body = *attributes.Get<FunctionPtr>("body");
    const Shape& next = body.TypeOf(body.results[i]).shape;
    if (std::ranges::any_of(next, HasName) && std::ranges::none_of(types[i].shape, HasName)) {
      operands[i] = Reshape(operands[i], next);
      return AddWithSubgraphs(builder, node, std::move(operands));
    }
  }
  return builder.Add(*node.op, operands, attributes);
}

// The flow of the examples is checked afterwards, and a wrong guess shows there as a refusal.
Values FixedBatch::Add(Builder& builder, const Node& node, Values operands,
                       const Dim& rounds) const {
  if (IsControlFlow(node.op->primitive) || node.attributes.Has("body")) {
    return AddWithSubgraphs(builder, node, std::move(operands));
  }
  Attributes attributes = node.attributes;
  Values results = builder.Add(*node.op, operands, attributes);
  const auto improves = [&](const Values& new_operands, const Attributes& new_attributes) {
    const auto trial =
        CatchErrors([&] { return builder.Add(*node.op, new_operands, new_attributes); });
    if (!trial.ok() || CountTies(*trial) >= CountTies(results)) return false;
    std::tie(operands, attributes, results) = std::tie(new_operands, new_attributes, *trial);
    return true;
  };
  for (const auto& [name, attribute] : node.attributes) {
    if (!std::holds_alternative<Shape>(attribute) || CountTies(results) == 0) continue;
    std::vector<Shape> renamings = Renamings(std::get<Shape>(attribute));
    if (node.op->primitive == Primitive::kReshape) {
      const Dim before = SizeBeforeName(operands[0].shape()) * rounds;
      std::ranges::stable_partition(
          renamings, [&](const Shape& shape) { return SizeBeforeName(shape) == before; });
      // One example would fit any axis, and the last is nearly always that of features.
      std::ranges::stable_partition(
          renamings, [&](const Shape& shape) { return size_ > 1 || !HasName(shape.back()); });
    }
    for (const Shape& shape : renamings) {
      if (improves(operands, attributes.With(name, shape))) break;
    }
  }
  for (size_t i = 0; i < operands.size() && CountTies(results) > 0; ++i) {
    for (const Shape& shape : Renamings(operands[i].shape())) {
      Values renamed = operands;
      renamed[i] = Reshape(operands[i], shape);
      if (improves(renamed, attributes)) break;
    }
  }
  return results;
}

}  // namespace pullback::internal
