#include "ops/provenance.h"

#include <algorithm>

#include "graph/builder.h"
#include "ops/hiding.h"

namespace pullback::internal {
namespace {

// A search gives up after this many nodes, so that a long chain costs no more than a short one.
constexpr int kMostNodesSearched = 256;

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, node.op->name) > 0;
}

bool Rearranges(const Node& node) {
  return IsView(node.op->primitive) ||
         IsOneOf(node, {"Copy", "Flatten", "MatrixTranspose", "MoveAxis", "Select", "Slice",
                        "Squeeze", "Unsqueeze"});
}

Zeros SearchForZeros(Value value, int& budget) {
  const Node& node = NodeOf(value);
  const Primitive primitive = node.op->primitive;
  if (primitive == Primitive::kConstant) {
    const std::vector<double> numbers = node.attributes.Get<TensorPtr>("value")->ToDoubles();
    return std::ranges::count(numbers, 0) == 0 ? Zeros::kNone : Zeros::kConstant;
  }
  if (primitive == Primitive::kDimValue || IsOneOf(node, {"OnesLike"})) return Zeros::kNone;
  if (IsOneOf(node, {"ZerosLike"})) return Zeros::kConstant;
  if (--budget < 0 || IsLeaf(primitive) || IsControlFlow(primitive) ||
      node.attributes.Has("stream")) {
    return Zeros::kUnknown;
  }
  const bool makes_none = Rearranges(node) || IsOneOf(node, {"Add", "Concat", "Div", "Exp", "Mul",
                                                             "Neg", "Rsqrt", "Sqrt", "Stack"});
  Zeros zeros = makes_none ? Zeros::kNone : Zeros::kConstant;
  for (size_t i = 0; i < node.operands.size() && zeros != Zeros::kUnknown; ++i) {
    zeros = std::max(zeros, SearchForZeros(OperandOf(value, i), budget));
  }
  return zeros;
}

bool SearchForSquares(const Call& call, Value value, int& budget) {
  if (!call.Moves(value)) return true;
  if (--budget < 0 || call.motion->sources.contains(value.id())) return false;
  const Node& node = NodeOf(value);
  const auto held = [&](size_t i) {
    return i >= node.operands.size() || !call.Moves(OperandOf(value, i));
  };
  const auto squares = [&](size_t i) {
    return SearchForSquares(call, OperandOf(value, i), budget);
  };
  if (BaseOfSquare(value).ok() || IsOneOf(node, {"Var"})) return true;
  if (IsOneOf(node, {"L2Loss"})) return held(1);
  if (IsOneOf(node, {"SquaredError", "PairwiseSquaredError"})) return held(2);
  if (IsOneOf(node, {"Dot", "MatMul"}) && node.operands[0] == node.operands[1]) {
    return node.op->name == "Dot" || OperandOf(value).rank() == 1;
  }
  if (IsOneOf(node, {"Mul", "MulOrZero", "Dot", "MatMul"})) {
    return (held(0) && squares(1)) || (held(1) && squares(0));
  }
  if (Rearranges(node) || IsOneOf(node, {"Cast", "CumSum", "Div", "Max", "Mean", "Min",
                                         "ReduceLoss", "SegmentSum", "Sum"})) {
    return held(1) && squares(0);
  }
  if (!IsOneOf(node, {"Add", "Concat", "Maximum", "Minimum", "Stack", "Where"})) return false;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (!squares(i)) return false;
  }
  return true;
}

}  // namespace

Value OperandOf(Value value, size_t operand) {
  return {value.builder(), NodeOf(value).operands[operand]};
}

Value BehindViews(Value value) {
  while (Rearranges(NodeOf(value))) value = OperandOf(value);
  return value;
}

std::optional<double> LiteralOf(Value value) {
  const Node& node = NodeOf(BehindViews(value));
  if (node.op->primitive != Primitive::kConstant) return std::nullopt;
  const Tensor& constant = *node.attributes.Get<TensorPtr>("value");
  return constant.size() == 1 ? std::optional(constant.item()) : std::nullopt;
}

Zeros ZerosIn(Value value) {
  int budget = kMostNodesSearched;
  return SearchForZeros(value, budget);
}

bool IsMask(const Call& call, Value factor) {
  return call.Holds(factor) && !NodeOf(call.result()).origin->derivative;
}

Value BaseOfSquare(Value value) {
  const Node& node = NodeOf(value);
  const Primitive primitive = node.op->primitive;
  const bool squares = IsOneOf(node, {"Square"}) ||
                       (primitive == Primitive::kMul && node.operands[0] == node.operands[1]) ||
                       (primitive == Primitive::kPow && LiteralOf(OperandOf(value, 1)) == 2 &&
                        OperandOf(value).shape() == value.shape());
  return squares ? OperandOf(value) : Value();
}

bool IsSumOfSquares(const Call& call, Value value) {
  int budget = kMostNodesSearched;
  return call.Moves(value) && SearchForSquares(call, value, budget);
}

Value SlopeOfRoot(const Call& call, Value slope) {
  return IsSumOfSquares(call, call[0]) ? Hide(slope, Nonzero(call[0]), Hiding::kFactor) : slope;
}

}  // namespace pullback::internal
