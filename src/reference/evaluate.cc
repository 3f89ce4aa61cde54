#include "reference/evaluate.h"

#include "graph/control_flow.h"
#include "graph/error.h"
#include "graph/stateful.h"
#include "graph/strided.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

using Tensors = std::vector<Tensor>;

MutableTensorView RowOf(Tensor& stacked, int64_t row) {
  const Extents shape(stacked.shape().begin() + 1, stacked.shape().end());
  return {
      stacked.dtype(),
      static_cast<std::byte*>(stacked.data()) + row * ElementCount(shape) * SizeOf(stacked.dtype()),
      shape, RowMajorStrides(shape)};
}

Environment InIteration(const Environment& outer, int64_t position) {
  return {.key = IterationKey(outer.key, position), .training = outer.training};
}

Tensors EvaluateScan(const Node& node, Tensors operands, const Environment& environment) {
  const ScanForm scan(node.attributes);
  Tensors results;
  for (const Type& type : node.types) results.emplace_back(type.dtype, ToExtents(type.shape));
  Tensors arguments = operands;
  for (int64_t i = 0; i < scan.length.size(); ++i) {
    const int64_t position = scan.reverse ? scan.length.size() - 1 - i : i;
    for (size_t k = scan.carries; k < scan.carries + scan.sequences; ++k)
      arguments[k] = Tensor(RowOf(operands[k], position));
    const Tensors step = Evaluate(*scan.body, InIteration(environment, position), arguments);
    std::copy_n(step.begin(), scan.carries, arguments.begin());
    for (size_t k = scan.carries; k < step.size(); ++k)
      CopyElements(step[k], RowOf(results[k], position));
  }
  std::copy_n(arguments.begin(), scan.carries, results.begin());
  return results;
}

Tensors EvaluateWhile(const Node& node, Tensors arguments, const Environment& environment) {
  const WhileForm loop(node.attributes);
  for (int64_t i = 0;
       Evaluate(*loop.condition, InIteration(environment, i), arguments)[0].item() != 0; ++i) {
    loop.RequireWithinBound(i);
    std::ranges::move(Evaluate(*loop.body, InIteration(environment, i), arguments),
                      arguments.begin());
  }
  arguments.resize(node.types.size());
  return arguments;
}

Tensors EvaluateControlFlow(const Node& node, Tensors operands, const Environment& environment) {
  if (node.op->primitive == Primitive::kScan)
    return EvaluateScan(node, std::move(operands), environment);
  if (node.op->primitive == Primitive::kWhile)
    return EvaluateWhile(node, std::move(operands), environment);
  const auto& branch = node.attributes.Get<FunctionPtr>(operands[0].item() != 0 ? "then" : "else");
  return Evaluate(*branch, environment, {operands.begin() + 1, operands.end()});
}

Tensor EvaluateLeaf(const Node& node, const Environment& environment) {
  switch (node.op->primitive) {
    case Primitive::kConstant: return *node.attributes.Get<TensorPtr>("value");
    case Primitive::kRandomKey: return Tensor::Scalar(static_cast<int64_t>(environment.key));
    case Primitive::kIsTraining: return Tensor::Scalar(environment.training);
    case Primitive::kDimValue:
      return Tensor::Scalar(node.attributes.Get<Dim>("dim").size()).Cast(node.types[0].dtype);
    default: return environment.named.at(LeafName(node));
  }
}

Tensors EvaluateAny(const Node& node, const std::vector<const Tensor*>& operands,
                    const Environment& environment) {
  if (IsLeaf(node.op->primitive)) return {EvaluateLeaf(node, environment)};
  if (!IsControlFlow(node.op->primitive)) return EvaluateNode(node, operands);
  Tensors copies;
  for (const Tensor* operand : operands) copies.push_back(*operand);
  return EvaluateControlFlow(node, std::move(copies), environment);
}

}  // namespace

Tensors Evaluate(const Function& function, const Environment& environment,
                 const Tensors& arguments) {
  std::vector<Tensors> values;
  values.reserve(function.nodes.size());
  for (const Tensor& argument : arguments) values.push_back({argument});
  for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
    std::vector<const Tensor*> operands;
    for (const ValueId id : node.operands) operands.push_back(&values[id.node][id.result]);
    values.push_back(Within([&] { return node.origin->ToString(); },
                            [&] { return EvaluateAny(node, operands, environment); }));
  }
  Tensors results;
  for (const ValueId id : function.results) results.push_back(values[id.node][id.result]);
  return results;
}

}  // namespace pullback::internal
