#include "reference/blame.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/strided.h"
#include "graph/op_def.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

using Harm = Culprit::Harm;
using Operands = std::span<const Evaluated* const>;

// What an operand, or one element of it, brings to a node.
struct Brought {
  Harm harm = Harm::kNone;
  Culprit culprit;
};

Harm HarmOf(double element) {
  if (std::isfinite(element)) return Harm::kNone;
  return std::isnan(element) ? Harm::kNan : Harm::kInfinity;
}

std::vector<Brought> ElementsOf(const Evaluated& array) {
  std::vector<Brought> elements(array.tensor.size());
  if (array.culprit.node == nullptr) return elements;
  for (size_t i = 0; const double element : array.tensor.ToDoubles()) {
    elements[i] = {HarmOf(element), array.by_element.empty() ? array.culprit : array.by_element[i]};
    ++i;
  }
  return elements;
}

Brought WorstOf(const std::vector<Brought>& elements) {
  return elements.empty() ? Brought() : std::ranges::max(elements, {}, &Brought::harm);
}

// An overflow stays to blame for the NaN that follows from it. An infinity that was given, as in a
// mask, is no fault: the node that makes NaN of it is.
Culprit Choose(const Node& node, Harm harm, std::span<const Brought> operands) {
  if (harm == Harm::kNone) return {};
  Culprit culprit = {harm, &node};
  for (Harm worst = Harm::kNone; const Brought& brought : operands) {
    if (brought.harm <= worst || brought.harm > harm ||
        (brought.harm < harm && IsLeaf(brought.culprit.node->op->primitive))) {
      continue;
    }
    worst = brought.harm;
    culprit = brought.culprit;
  }
  return culprit;
}

std::vector<Culprit> OfElementwise(const Node& node, const Tensor& result, Operands operands) {
  std::vector<std::vector<Brought>> elements;
  std::vector<Extents> strides;
  for (const Evaluated* operand : operands) {
    elements.push_back(ElementsOf(*operand));
    const Extents& shape = operand->tensor.shape();
    strides.push_back(BroadcastStrides(shape, RowMajorStrides(shape), result.rank()));
  }
  std::vector<Culprit> culprits;
  std::vector<Brought> brought(operands.size());
  Extents index(result.rank(), 0);
  for (const double element : result.ToDoubles()) {
    for (size_t i = 0; i < brought.size(); ++i) {
      brought[i] = elements[i][OffsetOf(index, strides[i])];
    }
    if (node.op->primitive == Primitive::kWhere) {
      brought[operands[0]->tensor.values<bool>()[OffsetOf(index, strides[0])] ? 2 : 1] = {};
    }
    culprits.push_back(Choose(node, HarmOf(element), brought));
    NextIndex(index, result.shape());
  }
  return culprits;
}

// The op is applied to the positions of the elements, which shows where each of them goes.
std::vector<Culprit> OfMoved(Node node, Operands operands) {
  std::vector<Brought> all;
  std::deque<Tensor> positions;
  std::vector<const Tensor*> given;
  for (const Evaluated* operand : operands) {
    given.push_back(&operand->tensor);
    if (!IsFloat(operand->tensor.dtype())) continue;  // A gather's indices.
    given.back() = &positions.emplace_back(kInt64, operand->tensor.shape());
    const std::span<int64_t> own = positions.back().values<int64_t>();
    std::iota(own.begin(), own.end(), std::ssize(all));
    std::ranges::copy(ElementsOf(*operand), std::back_inserter(all));
  }
  node.types[0].dtype = kInt64;
  const std::vector<Tensor> moved = EvaluateNode(node, given);
  std::vector<Culprit> culprits;
  for (const int64_t position : moved[0].values<int64_t>()) {
    culprits.push_back(all[position].culprit);
  }
  return culprits;
}

}  // namespace

// Elements are followed one by one where that is simple, so that a NaN which is hidden further on
// is not blamed for another in its array.
Evaluated Blame(const Node& node, Tensor result, Operands operands) {
  Evaluated blamed = {std::move(result)};
  if (!IsFloat(blamed.tensor.dtype())) return blamed;
  Harm harm = Harm::kNone;
  for (const double element : blamed.tensor.ToDoubles()) harm = std::max(harm, HarmOf(element));
  if (harm == Harm::kNone) return blamed;

  const Primitive primitive = node.op->primitive;
  if (IsElementwise(primitive)) {
    blamed.by_element = OfElementwise(node, blamed.tensor, operands);
  } else if (IsView(primitive) || primitive == Primitive::kConcat ||
             primitive == Primitive::kGatherRows) {
    blamed.by_element = OfMoved(node, operands);
  }
  std::vector<Brought> brought;
  for (const Evaluated* operand : operands) brought.push_back(WorstOf(ElementsOf(*operand)));
  blamed.culprit = Choose(node, harm, brought);
  blamed.culprit = WorstOf(ElementsOf(blamed)).culprit;
  return blamed;
}

}  // namespace pullback::internal
