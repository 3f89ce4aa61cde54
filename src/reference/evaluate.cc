#include "reference/evaluate.h"

#include <algorithm>

#include "base/error.h"
#include "base/strided.h"
#include "graph/control_flow.h"
#include "graph/stateful.h"
#include "reference/blame.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

using List = std::vector<Evaluated>;

Environment InIteration(const Environment& outer, int64_t position) {
  return {.key = KeyStep::OfIteration(position).From(outer.key), .training = outer.training};
}

List EvaluateScan(const Node& node, List operands, const Environment& environment) {
  const ScanForm scan(node.attributes);
  List results;
  for (const Type& type : node.types) {
    results.push_back({Tensor(type.dtype, ToExtents(type.shape))});
  }
  List arguments = operands;
  for (int64_t i = 0; i < scan.length.size(); ++i) {
    const int64_t position = scan.reverse ? scan.length.size() - 1 - i : i;
    for (size_t k = scan.carries; k < scan.carries + scan.sequences; ++k) {
      arguments[k].tensor = Tensor(RowOf(operands[k].tensor, position));
      if (operands[k].by_element.empty()) continue;
      const auto first = operands[k].by_element.begin() + position * arguments[k].tensor.size();
      arguments[k].by_element.assign(first, first + arguments[k].tensor.size());
    }
    const List step = Evaluate(
        *scan.body,
        {.key = scan.StepAt(position).From(environment.key), .training = environment.training},
        arguments);
    std::copy_n(step.begin(), scan.carries, arguments.begin());
    for (size_t k = scan.carries; k < step.size(); ++k) {
      CopyElements(step[k].tensor, RowOf(results[k].tensor, position));
      if (step[k].culprit.harm > results[k].culprit.harm) results[k].culprit = step[k].culprit;
    }
  }
  std::copy_n(arguments.begin(), scan.carries, results.begin());
  return results;
}

List EvaluateWhile(const Node& node, List arguments, const Environment& environment) {
  const WhileForm loop(node.attributes);
  for (int64_t i = 0;
       Evaluate(*loop.condition, InIteration(environment, i), arguments)[0].tensor.item() != 0;
       ++i) {
    loop.RequireWithinBound(i);
    std::ranges::move(Evaluate(*loop.body, InIteration(environment, i), arguments),
                      arguments.begin());
  }
  arguments.resize(node.types.size());
  return arguments;
}

List EvaluateControlFlow(const Node& node, List operands, const Environment& environment) {
  if (node.op->primitive == Primitive::kScan) {
    return EvaluateScan(node, std::move(operands), environment);
  }
  if (node.op->primitive == Primitive::kWhile) {
    return EvaluateWhile(node, std::move(operands), environment);
  }
  const auto& branch =
      node.attributes.Get<FunctionPtr>(operands[0].tensor.item() != 0 ? "then" : "else");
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

List EvaluateAny(const Node& node, const std::vector<const Evaluated*>& operands,
                 const Environment& environment) {
  if (node.op->Has(Trait::kPrints)) return {{Tensor(node.types[0].dtype, {})}};  // The run did.
  List list;
  if (IsControlFlow(node.op->primitive)) {
    for (const Evaluated* operand : operands) list.push_back(*operand);
    return EvaluateControlFlow(node, std::move(list), environment);
  }
  std::vector<const Tensor*> tensors(operands.size());
  std::ranges::transform(operands, tensors.begin(),
                         [](const Evaluated* operand) { return &operand->tensor; });
  for (Tensor& result : IsLeaf(node.op->primitive) ? std::vector{EvaluateLeaf(node, environment)}
                                                   : EvaluateNode(node, tensors)) {
    list.push_back(Blame(node, std::move(result), operands));
  }
  return list;
}

}  // namespace

List Evaluate(const Function& function, const Environment& environment, const List& arguments) {
  std::vector<List> values;
  values.reserve(function.nodes.size());
  for (const Evaluated& argument : arguments) values.push_back({argument});
  for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
    std::vector<const Evaluated*> operands;
    for (const ValueId id : node.operands) operands.push_back(&values[id.node][id.result]);
    values.push_back(Within([&] { return node.origin->ToString(); },
                            [&] { return EvaluateAny(node, operands, environment); }));
  }
  List results;
  for (const ValueId id : function.results) results.push_back(values[id.node][id.result]);
  return results;
}

}  // namespace pullback::internal
