#include "io/onnx/find_attention.h"

#include <optional>

#include "io/onnx/operator.h"
#include "ops/provenance.h"

namespace pullback::internal {
namespace {

using enum Primitive;

// To put this or less in place of a score is to add it, since the sum rounds to the same.
constexpr double kLargestFill = -1e30;
// Exporters scale and mask in a few steps. The bound keeps the search short in a long chain of
// sums.
constexpr int kMostSteps = 6;

Value BehindCopies(Value x) {
  while (NodeOf(x).op->Has(Trait::kCopies)) x = OperandOf(x);
  return x;
}

Value Argument(Value x, size_t position = 0) { return BehindCopies(OperandOf(x, position)); }
bool IsOp(Value x, std::string_view name) { return NodeOf(x).op == &x.builder()->ops()->At(name); }
bool IsOneNumber(Value x) { return ElementCount(x.shape()) == 1; }

// A 16-bit constant is widened by a cast.
std::optional<double> NumberOf(Value x) {
  x = BehindCopies(BehindViews(x));
  return Is(x, kCast) && x.dtype() == kFloat32 ? NumberOf(OperandOf(x)) : LiteralOf(x);
}

// PyTorch clears the NaN of a row that is masked whole, for which Attention gives zeros itself.
Value WithoutGuard(Value weights) {
  const bool guards = Is(weights, kWhere) && IsOp(Argument(weights), "IsNan") &&
                      Argument(Argument(weights)).id() == Argument(weights, 2).id() &&
                      NumberOf(OperandOf(weights, 1)) == 0;
  return guards ? Argument(weights, 2) : weights;
}

// The x of a value that is xᵀ, also where its batch was one axis in between.
Value Untransposed(Value transposed) {
  const Value inner = Is(transposed, kReshape) ? Argument(transposed) : transposed;
  if (Is(inner, kTranspose) && inner.rank() == 3 &&
      PermutationOf(NodeOf(inner).attributes, inner.shape()) == Ints{0, 2, 1} &&
      inner.dim(1) == transposed.dim(-2) && inner.dim(2) == transposed.dim(-1)) {
    const Value flat = Argument(inner);
    const Value x = Is(flat, kReshape) ? Argument(flat) : flat;
    if (x.shape() == Joined(BatchOf(transposed), {inner.dim(2), inner.dim(1)})) return x;
  }
  return MatrixTranspose(transposed);
}

// queries·keysᵀ + bias.
struct Scores {
  Value queries;
  Value keys;
  Value bias = {};
};

Scores OfProduct(Value product) {
  const Attributes& attributes = NodeOf(product).attributes;
  Value queries =
      attributes.Bool("transpose_a") ? MatrixTranspose(Argument(product)) : Argument(product);
  Value keys = Argument(product, 1);
  if (Is(keys, kMul) && IsOneNumber(Argument(keys, 1)) && Argument(keys).rank() == keys.rank()) {
    queries = queries * Reshape(Argument(keys, 1), {});
    keys = Argument(keys);
  }
  return {queries, attributes.Bool("transpose_b") ? keys : Untransposed(keys)};
}

// The scores after the node of `x` has changed them, as its operand at the position.
Scores Changed(Scores scores, Value x, size_t position) {
  if (Is(x, kWhere)) {
    Values choices(2, OperandOf(x, 3 - position));
    choices[position - 1] = scores.bias.ok() ? scores.bias : ScalarLike(x, 0);
    scores.bias = Where(InRank(OperandOf(x), x.rank()), choices[0], choices[1]);
    return scores;
  }
  const Value other = OperandOf(x, 1 - position);
  if (Is(x, kAdd)) {
    scores.bias = AddTerms(scores.bias, InRank(other, x.rank()));
    return scores;
  }
  const Value factor = Reshape(Is(x, kDiv) ? 1 / other : other, {});
  return {scores.queries * factor, scores.keys, scores.bias.ok() ? scores.bias * factor : Value()};
}

// Whether the node of `x` only scales, shifts or masks its operand at the position.
bool KeepsForm(Value x, size_t position) {
  if (OperandOf(x, position).shape() != x.shape()) return false;
  if (Is(x, kWhere)) {
    return position > 0 && NumberOf(OperandOf(x, 3 - position)).value_or(0) <= kLargestFill;
  }
  const bool scales = Is(x, kMul) || (Is(x, kDiv) && position == 0);
  return Is(x, kAdd) || (scales && IsOneNumber(OperandOf(x, 1 - position)));
}

std::optional<Scores> AsScores(Value x, int steps) {
  if (IsOp(x, "MatMul")) {
    const bool of_matrices = OperandOf(x).rank() >= 2 && OperandOf(x, 1).rank() >= 2;
    return of_matrices ? std::optional(OfProduct(x)) : std::nullopt;
  }
  for (size_t i = 0; steps > 0 && i < NodeOf(x).operands.size(); ++i) {
    if (!KeepsForm(x, i)) continue;
    if (const auto inner = AsScores(Argument(x, i), steps - 1)) return Changed(*inner, x, i);
  }
  return std::nullopt;
}

// [batch, groups, 1, positions, depth], if x repeats that for each head of a group.
Value OnceForEachGroup(Value x) {
  if (x.rank() != 4 || !Is(x, kReshape) || !Is(Argument(x), kBroadcast)) return {};
  const Value repeated = Argument(x);
  const Value once = Argument(repeated);
  const bool matches = once.rank() == 5 && repeated.rank() == 5 &&
                       once.shape() == Replaced(x.shape(), 1, {repeated.dim(1), 1}) &&
                       repeated.shape() == Replaced(once.shape(), 2, {repeated.dim(2)});
  return matches ? once : Value();
}

Value Attend(const Scores& scores, Value values) {
  const auto attend = [](const Scores& s, Value v) {
    return Attention(s.queries, s.keys, v,
                     {.mask = s.bias.ok() ? Operand(s.bias) : Operand(), .scale = 1});
  };
  const Value keys = OnceForEachGroup(scores.keys);
  const Value shared = OnceForEachGroup(values);
  if (!keys.ok() || !shared.ok() || keys.dim(1) != shared.dim(1) || scores.queries.rank() != 4 ||
      scores.queries.dim(1) != values.dim(1) || scores.keys.dim(1) != values.dim(1)) {
    return attend(scores, values);
  }
  const auto by_groups = [&](Value x) {
    const Shape heads = x.dim(1) == 1 ? Shape{1, 1} : Shape{keys.dim(1), Argument(values).dim(2)};
    return Reshape(x, Replaced(x.shape(), 1, heads));
  };
  const Value bias = scores.bias.ok() ? by_groups(InRank(scores.bias, 4)) : Value();
  const Value y = attend({by_groups(scores.queries), keys, bias}, shared);
  return Reshape(y, {y.dim(0), values.dim(1), y.dim(3), y.dim(4)});
}

}  // namespace

Value MatMulOrAttention(Value a, Value b) {
  const Value weights = WithoutGuard(BehindCopies(a));
  const bool mixes_rows =
      IsOp(weights, "Softmax") && a.shape() == weights.shape() && a.rank() >= 2 && b.rank() >= 2 &&
      NormalizeAxis(NodeOf(weights).attributes.Int("axis"), a.shape()) == a.rank() - 1;
  const std::optional<Scores> scores =
      mixes_rows ? AsScores(Argument(weights), kMostSteps) : std::nullopt;
  return scores ? Attend(*scores, BehindCopies(b)) : MatMul(a, b);
}

}  // namespace pullback::internal
