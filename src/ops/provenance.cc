#include "ops/provenance.h"

#include <algorithm>

#include "graph/builder.h"
#include "ops/hiding.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

// A search gives up after this many nodes, so that a long chain costs no more than a short one.
constexpr int kMostNodesSearched = 256;

bool Rearranges(const Node& node) {
  return IsView(node.op->primitive) || node.op->Has(Trait::kRearranges);
}

Zeros SearchForZeros(Value value, int& budget) {
  const Node& node = NodeOf(value);
  const Primitive primitive = node.op->primitive;
  if (primitive == Primitive::kConstant) {
    const std::vector<double> numbers = node.attributes.Get<TensorPtr>("value")->ToDoubles();
    return std::ranges::count(numbers, 0) == 0 ? Zeros::kNone : Zeros::kConstant;
  }
  if (primitive == Primitive::kDimValue || node.op->Has(Trait::kAllOnes)) return Zeros::kNone;
  if (node.op->Has(Trait::kAllZeros)) return Zeros::kConstant;
  if (--budget < 0 || IsLeaf(primitive) || IsControlFlow(primitive) ||
      node.attributes.Has("stream")) {
    return Zeros::kUnknown;
  }
  const bool makes_none = Rearranges(node) || node.op->Has(Trait::kMakesNoZeros);
  Zeros zeros = makes_none ? Zeros::kNone : Zeros::kConstant;
  for (size_t i = 0; i < node.operands.size() && zeros != Zeros::kUnknown; ++i) {
    zeros = std::max(zeros, SearchForZeros(OperandOf(value, i), budget));
  }
  return zeros;
}

// Finds out whether a value is made of squares, and of which held weights and terms besides.
class SquareSearch {
 public:
  explicit SquareSearch(const Call& call) : call_(call) {}

  bool IsMadeOfSquares(Value value) {
    if (!call_.Moves(value)) {
      if (IsFloat(value.dtype())) held_.push_back(value);
      return true;
    }
    if (--budget_ < 0 || call_.motion->sources.contains(value.id())) return false;
    if (SquaresItsOperand(value)) return true;
    const Node& node = NodeOf(value);
    Values operands = call_.builder.ValuesOf(node.operands);
    const auto moves = [&](Value x) { return call_.Moves(x); };
    if (node.op->Has(Trait::kLossOfSquares)) {
      operands.erase(operands.begin(), operands.begin() + node.op->arity.least);  // Not weights.
      if (std::ranges::any_of(operands, moves)) return false;
    } else if (node.op->Has(Trait::kProduct)) {
      if (std::ranges::all_of(operands, moves)) return false;
    } else if (node.op->Has(Trait::kScalesFirst)) {
      if (std::ranges::any_of(std::span(operands).subspan(1), moves)) return false;
    } else if (!Rearranges(node) && !node.op->Has(Trait::kKeepsSign)) {
      return false;
    }
    return std::ranges::all_of(operands, [this](Value x) { return IsMadeOfSquares(x); });
  }

  const Values& held() const { return held_; }

 private:
  static bool SquaresItsOperand(Value value) {
    const Node& node = NodeOf(value);
    if (BaseOfSquare(value).ok() || node.op->Has(Trait::kSumsSquares)) return true;
    return (node.op->Has(Trait::kDot) ||
            (node.op->Has(Trait::kDotOfVectors) && value.rank() == 0)) &&
           node.operands[0] == node.operands[1];
  }

  const Call& call_;
  int budget_ = kMostNodesSearched;
  Values held_;
};

}  // namespace

bool Is(Value value, Primitive primitive) { return NodeOf(value).op->primitive == primitive; }

Value OperandOf(Value value, size_t operand) {
  return {value.builder(), NodeOf(value).operands[operand]};
}

Value BehindViews(Value value) {
  while (Rearranges(NodeOf(value))) value = OperandOf(value);
  return value;
}

bool IsWeights(Value value) {
  value = BehindViews(value);
  if (Is(value, Primitive::kCast)) return IsWeights(OperandOf(value));
  return Is(value, Primitive::kParameter) || NodeOf(value).op->Has(Trait::kFreezes);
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
  const bool squares = node.op->Has(Trait::kSquares) ||
                       (primitive == Primitive::kMul && node.operands[0] == node.operands[1]) ||
                       (primitive == Primitive::kPow && LiteralOf(OperandOf(value, 1)) == 2 &&
                        OperandOf(value).shape() == value.shape());
  return squares ? OperandOf(value) : Value();
}

bool IsSumOfSquares(const Call& call, Value value) {
  return call.Moves(value) && SquareSearch(call).IsMadeOfSquares(value);
}

Value SlopeOfRoot(const Call& call, Value slope) {
  SquareSearch search(call);
  if (!call.Moves(call[0]) || !search.IsMadeOfSquares(call[0])) return slope;
  // With a negative weight or term the sum can pass through 0, and the slope there is infinite.
  Value sum = call[0];
  for (const Value held : search.held()) {
    if (LiteralOf(held).value_or(-1) < 0) sum = Where(All(held >= 0), sum, 1);
  }
  return Hide(slope, Nonzero(sum), Hiding::kFactor);
}

}  // namespace pullback::internal
